"""Run real Nova, Placement and Keystone on loopback, with Nova's fake driver, until Ctrl-C."""

import argparse
import contextlib
import signal

from bench.arguments import positive
from bench.peer import cloud
from bench.peer.config import CLOUD_NAME


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench peer", description=__doc__)
    parser.add_argument("--hosts", type=positive, default=2, help="the number of fake hosts (default: %(default)s)")
    parser.add_argument("--wide-trees", action="store_true", help="use Placement's settings for wide provider trees")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        cloud.running(options.hosts, wide_trees=options.wide_trees) as layout,
        contextlib.suppress(KeyboardInterrupt),
    ):
        print(f"ready: the cloud {CLOUD_NAME} in {layout.folder / 'clouds.yaml'}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
