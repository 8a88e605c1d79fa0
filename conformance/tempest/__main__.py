"""Run Tempest's compute API tests on a new cloud with the fake driver. The exit status is 1 if the run fails."""

import argparse
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from conformance.tempest import selection
from conformance.tempest.runner import run_tempest
from harness import Cloud, User
from harness.cloud import OUR_TRACEBACK
from harness.floating_ips import add_pool

# What the fake driver and the built-in services support.
SETTINGS = (
    "enforce_scope.nova=true",
    "network-feature-enabled.api_extensions=security-group",
    "network-feature-enabled.floating_ips=true",
    "network.floating_network_name=public",
    # Tempest accepts only whole seconds, and every operation here takes less than one.
    "compute.build_interval=0",
    "image.build_interval=0",
    "compute-feature-enabled.block_migration_for_live_migration=true",
    "compute-feature-enabled.live_migrate_back_and_forth=true",
    "compute-feature-enabled.nova_policy_roles=admin,manager,member,reader,service",
    "compute-feature-enabled.scheduler_enabled_filters=all",
    "compute-feature-enabled.shelve_migrate=true",
    "compute-feature-enabled.stable_rescue=true",
    "compute-feature-enabled.vnc_console=true",
)
FILTERS = "ComputeFilter, ComputeCapabilitiesFilter, ImagePropertiesFilter, SameHostFilter, DifferentHostFilter"
CONFIG = f"[filter_scheduler]\nenabled_filters = {FILTERS}\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/tempest-conformance", description=__doc__)
    add = parser.add_argument
    add("--distributed", action="store_true", help="run separate daemons, on MariaDB and RabbitMQ")
    add("--microversion", type=microversion, default="2.1", help="the lowest microversion that a test may use")
    add("--regex", help="run the tests that match this, including those that are otherwise excluded")
    add("--set", type=setting, action="append", default=[], metavar="SECTION.OPTION=VALUE", help="a Tempest option")
    add("--concurrency", type=int, default=2, help="the number of Tempest workers (default: %(default)s)")
    add("--keep", action="store_true", help="keep the logs even if the run passes")
    return parser.parse_args()


def microversion(text: str) -> str:
    if not re.fullmatch(r"2\.[1-9]\d*", text):
        raise ValueError(text)
    return text


def setting(text: str) -> str:
    if not re.match(r"[\w-]+\.\w+=", text):
        raise ValueError(text)
    return text


def create_second_image(admin: User) -> str:
    fields = {"name": "other", "visibility": "public", "disk_format": "raw", "container_format": "bare"}
    image_id: str = admin.image.post("/v2/images", fields, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    admin.image.put(f"/v2/images/{image_id}/file", data=b"This image does not boot.\n", headers=headers, expect=204)
    return image_id


def report(outcomes: Mapping[str, str], *, compare_with_nova: bool) -> bool:
    """Print the results, and return whether they are acceptable."""
    for name in sorted(name for name, outcome in outcomes.items() if outcome == "fail"):
        print(f"FAILED {name}")
    total = Counter(outcomes.values())
    print(f"{total['pass']} passed, {total['fail']} failed, {total['skip']} skipped")
    missed = []
    if compare_with_nova:
        expected = selection.passed_on_nova()
        missed = [name for name in expected if outcomes.get(name) != "pass"]
        for name in missed:
            print(f"MISSED {name}: {outcomes.get(name, 'not run')}")
        print(f"{len(expected) - len(missed)} of the {len(expected)} tests that pass on Nova passed")
    return total["pass"] > 0 and not total["fail"] and not missed


def run(folder: Path, options: argparse.Namespace) -> bool:
    with Cloud(folder / "cloud", *["--distributed"] * options.distributed, config=CONFIG) as cloud:
        settings = [
            *SETTINGS,
            f"compute.image_ref_alt={create_second_image(cloud.admin)}",
            f"network.public_network_id={add_pool(cloud)}",
            f"compute.min_microversion={options.microversion}",
            *options.set,
        ]
        regex, began = options.regex or selection.regex(options.microversion), time.monotonic()
        outcomes = run_tempest(cloud, folder / "run", regex, settings, options.concurrency)
        print(f"Tempest took {time.monotonic() - began:.0f} s.")
        passed = report(outcomes, compare_with_nova=not options.regex and options.microversion == "2.1")
        cloud.assert_consistent()
        assert not OUR_TRACEBACK.search(cloud.logs()), "A daemon logged a traceback."
        print("Claims, allocations and guests agree, and no daemon logged a traceback.")
    return passed


def main() -> int:
    options = parse_arguments()
    folder, passed = Path(tempfile.mkdtemp(prefix="wharfinger-tempest-")), False
    try:
        passed = run(folder, options)
    finally:
        if passed and not options.keep:
            shutil.rmtree(folder)
        else:
            print(f"The logs of the cloud and of Tempest are in {folder}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
