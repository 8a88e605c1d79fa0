"""Installs Tempest, configures it for a running cloud, and runs a selection of its tests."""

import configparser
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import Cloud
from harness.machine import environment
from harness.venvs import cached_venv, module_command

# Each setting is SECTION.OPTION=VALUE.
COMMON_SETTINGS = (
    "auth.use_dynamic_credentials=true",
    "auth.create_isolated_networks=false",
    "identity.auth_version=v3",
    "service_available.nova=true",
    "service_available.glance=true",
    "service_available.neutron=true",
    "service_available.cinder=false",
    "service_available.swift=false",
    "service_available.horizon=false",
    # No test pings a guest or logs in to one.
    "validation.run_validation=false",
    "compute.min_microversion=2.1",
    "compute.max_microversion=latest",
    "compute.min_compute_nodes=2",
    "compute.fixed_network_name=private",
    "compute.build_interval=1",
    "compute.build_timeout=60",
    "placement.min_microversion=1.0",
    "placement.max_microversion=latest",
    "compute-feature-enabled.resize=true",
    "compute-feature-enabled.console_output=true",
    "compute-feature-enabled.vnc_console=false",
    "compute-feature-enabled.serial_console=false",
    "compute-feature-enabled.metadata_service=false",
    "network-feature-enabled.floating_ips=false",
)
# For each of Tempest's options, the flavor's ID and its memory in MiB.
FLAVORS = {"flavor_ref": ("tempest-1", 128), "flavor_ref_alt": ("tempest-2", 192)}


def run_tempest(cloud: Cloud, folder: Path, regex: str, settings: Sequence[str], concurrency: int) -> dict[str, str]:
    """Return `pass`, `fail` or `skip` for each test. A class that fails or is skipped in its setup is one entry.

    `settings` override the common ones. `folder` must not exist: it gets tempest.conf, tempest.log and output.txt.
    """
    venv = cached_venv("tempest", ["tempest==47.*"])
    _create_flavors(cloud)
    # The configuration contains a password.
    folder.mkdir(mode=0o700, parents=True)
    config = folder / "tempest.conf"
    _write_config(config, [*COMMON_SETTINGS, *_cloud_settings(cloud, folder), *settings])
    # stestr starts its workers with $PYTHON. Each imports all of Tempest, which is slow without bytecode.
    env = environment(PYTHON=str(venv / "bin/python"), PYTHONDONTWRITEBYTECODE="")
    options = ["--config-file", str(config), "--concurrency", str(concurrency), "--regex", regex]
    with (folder / "output.txt").open("wb") as output:
        subprocess.run([venv / "bin/tempest", "run", *options], cwd=folder, env=env, stdout=output, stderr=output)
    last = subprocess.run([venv / "bin/stestr", "last", "--subunit"], cwd=folder, env=env, capture_output=True)
    converter = module_command(venv, "conformance.tempest.outcomes")
    return dict(json.loads(subprocess.check_output(converter, input=last.stdout)))


def _create_flavors(cloud: Cloud) -> None:
    for flavor_id, ram in FLAVORS.values():
        if cloud.admin.compute.get(f"/flavors/{flavor_id}").status_code == 404:
            flavor = {"id": flavor_id, "name": flavor_id, "ram": ram, "vcpus": 1, "disk": 1}
            cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200)


def _cloud_settings(cloud: Cloud, folder: Path) -> list[str]:
    entry = cloud.clouds["wharfinger"]
    login = entry["auth"]
    values = {
        "DEFAULT.log_file": folder / "tempest.log",
        "oslo_concurrency.lock_path": folder / "locks",
        "identity.uri_v3": login["auth_url"].rstrip("/").removesuffix("/v3") + "/v3",
        "identity.region": entry.get("region_name", "RegionOne"),
        "auth.admin_username": login["username"],
        # oslo.config treats `$` as the start of a variable.
        "auth.admin_password": login["password"].replace("$", "$$"),
        "auth.admin_project_name": login["project_name"],
        "auth.admin_domain_name": login.get("user_domain_name", "Default"),
        "compute-feature-enabled.personality": True,
        "compute.image_ref": cloud.admin.image_id,
        "compute.image_ref_alt": cloud.admin.image_id,
        **{f"compute.{option}": flavor_id for option, (flavor_id, _) in FLAVORS.items()},
    }
    return [f"{name}={value}" for name, value in values.items()]


def _write_config(path: Path, settings: Sequence[str]) -> None:
    config = configparser.ConfigParser(interpolation=None, default_section="unused")
    for setting in settings:
        name, value = setting.split("=", 1)
        section, option = name.split(".")
        config.read_dict({section: {option: value}})
    with path.open("w") as file:
        config.write(file)
