"""How long another project's builds take while each replica in turn is frozen inside a transaction."""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness import frozen_replica


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench hangs", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="how long each is frozen (default: %(default)s)")
    parser.add_argument(
        "--replicas", nargs="+", choices=frozen_replica.REPLICAS, default=frozen_replica.REPLICAS, help="default: all"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, frozen_replica.replicated_cloud(Path(folder, "cloud")) as cloud:
        print("| frozen | builds meanwhile | median | slowest |\n| --- | --- | --- | --- |", flush=True)
        for name in options.replicas:
            times = frozen_replica.hang(cloud, name, options.seconds)
            print(f"| `{name}` | {len(times)} | {statistics.median(times):.2f} s | {max(times):.2f} s |", flush=True)


if __name__ == "__main__":
    main()
