"""Send the same random requests to the real Nova and to Wharfinger, both with fake drivers.

The exit status is 1 if a reply differs in a way that allowed.py does not list.
"""

import argparse
import contextlib
import random
import sys
import tempfile
from pathlib import Path

import yaml

from bench.arguments import positive
from bench.peer import cloud as peer
from bench.peer.config import CLOUD_NAME
from bench.peer.stubs import IMAGE, IMAGE_BYTES
from conformance.nova.differential.comparison import Comparison
from conformance.nova.differential.side import HOSTS, Side
from conformance.nova.differential.subjects import SUBJECTS
from harness import Cloud, User
from harness.cloud import NO_QUOTAS

# The peer's settings, where our defaults are not the same.
CONFIG = f"""
[DEFAULT]
allow_resize_to_same_host = false
[api]
max_changes = 0
[vnc]
enabled = false
[serial_console]
enabled = false
{NO_QUOTAS}"""


def _nova(folder: Path) -> Side:
    auth = yaml.safe_load((folder / "clouds.yaml").read_text())["clouds"][CLOUD_NAME]["auth"]
    return Side(User(auth["auth_url"], auth["username"], auth["password"], auth["project_name"]), str(IMAGE["id"]))


def _wharfinger(cloud: Cloud) -> Side:
    """Like the peer, it gets one image and no network."""
    admin = cloud.admin
    admin.network.delete(f"/v2.0/networks/{admin.network_id}", expect=204)
    admin.image.delete(f"/v2/images/{admin.image_id}", expect=204)
    fields = {name: IMAGE[name] for name in ("name", "visibility", "disk_format", "container_format")}
    image_id = admin.image.post("/v2/images", fields, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    admin.image.put(f"/v2/images/{image_id}/file", data=bytes(IMAGE_BYTES), headers=headers, expect=204)
    return Side(admin, image_id)


def main() -> None:
    parser = argparse.ArgumentParser("tools/nova-differential", description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"some of {', '.join(SUBJECTS)} (default: all)")
    parser.add_argument("--seed", type=int, default=1, help="(default: %(default)s)")
    parser.add_argument("--requests", type=positive, default=100, help="for each subject (default: %(default)s)")
    parser.add_argument("--peer", type=Path, help="the folder of a running `python -m bench peer`, which is emptied")
    parser.add_argument("--verbose", action="store_true", help="also print the differences that are allowed")
    options = parser.parse_args()
    if unknown := set(options.subjects) - SUBJECTS.keys():
        parser.error(f"there is no subject {min(unknown)}")
    with contextlib.ExitStack() as stack:
        nova = _nova(options.peer or stack.enter_context(peer.running(len(HOSTS))).folder)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cloud")
        cloud = stack.enter_context(Cloud(folder, "--hosts", len(HOSTS), config=CONFIG))
        comparison = Comparison(nova, _wharfinger(cloud), verbose=options.verbose)
        for name in options.subjects or SUBJECTS:
            print(f"{name}, seed {options.seed}", flush=True)
            comparison.run(SUBJECTS[name], random.Random(f"{name} {options.seed}"), options.requests)
    for outcome, count in sorted(comparison.outcomes.items()):
        print(f"{count:6} {outcome}")
    print(f"{comparison.failures:6} with a difference that is not allowed")
    sys.exit(bool(comparison.failures))


if __name__ == "__main__":
    main()
