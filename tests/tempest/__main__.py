"""tools/tempest-conformance [RUNNERS] [--distributed] [--microversion 2.N] [--regex REGEX] [--set ...] [--keep]"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Cloud
from harness.machine import environment
from tests.distributed.chaos.checks import OUR_TRACEBACK
from tests.tempest import selection

ROOT = Path(__file__).resolve().parents[2]
# What the fake driver and the built-in services can do, beyond the runner's own settings.
SETTINGS = (
    "service_available.neutron=true",
    "enforce_scope.nova=true",
    "network-feature-enabled.api_extensions=security-group",
    "compute.fixed_network_name=private",
    # Tempest takes only whole seconds, and nothing here takes that long.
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


def parse_arguments():
    parser = argparse.ArgumentParser("tools/tempest-conformance", description="Run Tempest on a new cloud.")
    add = parser.add_argument
    add("runners", nargs="?", type=Path, default=ROOT.parent / "shared/conformance", help="default: %(default)s")
    add("--distributed", action="store_true", help="separate daemons, on MariaDB and RabbitMQ")
    add("--microversion", type=microversion, default="2.1", help="the lowest that a test may use")
    add("--regex", help="run the tests that match this, even those that are otherwise left out")
    add("--set", action="append", default=[], metavar="SECTION.OPTION=VALUE", help="an option of Tempest's")
    add("--concurrency", default="2", help="default: %(default)s")
    add("--keep", action="store_true", help="keep the logs of a run that passes too")
    asked = parser.parse_args()
    if not (asked.runners / "tempest_compute.py").exists():
        parser.error(f"there is no {asked.runners}/tempest_compute.py")
    return asked


def microversion(text):
    if not re.fullmatch(r"2\.[1-9]\d*", text):
        raise ValueError(text)
    return text


def second_image(admin):
    fields = {"name": "other", "visibility": "public", "disk_format": "raw", "container_format": "bare"}
    image_id = admin.image.post("/v2/images", fields, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    admin.image.put(f"/v2/images/{image_id}/file", data=b"Nor does this boot.\n", headers=headers, expect=204)
    return image_id


def run_tempest(python, cloud, out, asked):
    """Whether the runner is content."""
    settings = (*SETTINGS, f"compute.min_microversion={asked.microversion}", *asked.set)
    command = [
        *(python, asked.runners / "tempest_compute.py", "--out", out, "--concurrency", asked.concurrency),
        *("--clouds", cloud.dir / "clouds.yaml", "--cloud", "wharfinger"),
        *("--image", cloud.admin.image_id, "--image-alt", second_image(cloud.admin)),
        *("--regex", asked.regex or selection.regex(asked.microversion)),
        *(f"--set={setting}" for setting in settings),
    ]
    if not asked.regex and asked.microversion == "2.1":
        command += ["--expect", asked.runners / "tempest-reference.txt"]
    # stestr starts its workers with $PYTHON, and each imports all of Tempest.
    env = environment(PYTHON=str(python), PYTHONDONTWRITEBYTECODE="")
    return subprocess.run(command, env=env, check=False).returncode == 0


def failures(out):
    """With --expect, the runner's status is about the expected tests alone."""
    results = out / "results.txt"
    return re.findall(r"^fail (.+)$", results.read_text(), re.MULTILINE) if results.exists() else []


def main():
    asked = parse_arguments()
    venv = Path(subprocess.check_output([ROOT / "tools/tempest-venv"], text=True).strip())
    folder = Path(tempfile.mkdtemp(prefix="wharfinger-tempest-"))
    with Cloud(folder / "cloud", *["--distributed"] * asked.distributed, config=CONFIG) as cloud:
        content = run_tempest(venv / "bin/python", cloud, folder / "run", asked)
        failed = failures(folder / "run")
        for name in failed:
            print(f"FAILED {name}")
        cloud.assert_books_balance()
        assert not OUR_TRACEBACK.search(cloud.logs()), f"A daemon logged a traceback: see {cloud.dir}/logs."
        print("The books balance, and no daemon logged a traceback.")
    passed = content and not failed
    if passed and not asked.keep:
        shutil.rmtree(folder)
    else:
        print(f"The cloud's logs and Tempest's are in {folder}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
