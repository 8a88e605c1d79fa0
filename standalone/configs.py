"""Each daemon's config file, and the clients' clouds.yaml. Both modes run from the same files."""

from collections.abc import Mapping

import yaml

from wharfinger.common.config.loading import escape
from wharfinger.standalone.folder import write_file
from wharfinger.standalone.layout import ADDRESS, BUILT_IN_SERVICES
from wharfinger.standalone.plan import Member, Plan, consoles_port, disks_port, monitoring_port
from wharfinger.standalone.services.seed import REGION, Account, Seeded

Sections = Mapping[str, Mapping[str, object]]

HEADER = "# `wharfinger up` writes this file on every run. Put your own options in ../local.conf.\n"
TIMING = {"report_interval": 2, "service_down_time": 10, "resume_guests_state_on_host_boot": True}
NEIGHBOUR_TIMEOUT = 5


def write_configs(plan: Plan, seeded: Seeded, driver_options: Mapping[str, Sections]) -> None:
    """`driver_options` has the options that depend on the hypervisors, by daemon."""
    paths = {plan.folder.config_file(member.name): member for member in plan.members}
    for path, member in paths.items():
        monitoring = {"listen": ADDRESS, "port": plan.ports.get(monitoring_port(member.name), 0)}
        common: Sections = {"DEFAULT": {"host": member.name, **TIMING}, "monitoring": monitoring}
        write_file(path, _render(common, _sections(plan, member, seeded.service), driver_options.get(member.name, {})))
    for path in plan.folder.etc.glob("*.conf"):
        if path not in paths and path.read_bytes().startswith(HEADER.encode()):
            path.unlink()
    _write_fence_devices(plan)


def write_clouds_yaml(plan: Plan, seeded: Seeded) -> None:
    def cloud(account: Account) -> dict[str, object]:
        auth = account.auth_options(plan.catalog["identity"])
        return {"auth_type": auth.pop("auth_type"), "auth": auth, "region_name": REGION, "identity_api_version": "3"}

    clouds = {"wharfinger": cloud(seeded.admin), "wharfinger-demo": cloud(seeded.demo)}
    write_file(plan.folder.clouds_yaml, yaml.safe_dump({"clouds": clouds}, sort_keys=False))


def _write_fence_devices(plan: Plan) -> None:
    plan.folder.fence_devices.mkdir(mode=0o700, exist_ok=True)
    if plan.layout.driver == "fake":
        hosts = (f'\n[{host}]\nagent = fake\npath = "{plan.folder.hosts / host}"\n' for host in plan.layout.host_names)
        header = "# `wharfinger up` writes this file on every run.\n"
        write_file(plan.folder.fence_devices / "fake.conf", header + "".join(hosts))


def _sections(plan: Plan, member: Member, service: Account) -> Sections:
    identity = plan.catalog["identity"]
    login = service.auth_options(identity)
    authtoken = {"keystone_authtoken": {**login, "www_authenticate_uri": identity}}
    neighbours = {name: {**login, "timeout": NEIGHBOUR_TIMEOUT} for name in ("neutron", "glance", "cinder")}
    if member.kind == "services":
        ports = {f"{name}_port": plan.ports[name] for name in BUILT_IN_SERVICES}
        reach = {"loopback_ports": plan.layout.driver == "libvirt"}
        return {"services": {"path": plan.folder.services, **ports, **reach}, **authtoken}
    if member.kind == "placement":
        address = {"listen": ADDRESS, "listen_port": plan.ports[member.name]}
        return {"placement": address, "api_database": {"connection": plan.database_url(member.account)}, **authtoken}
    if member.kind in ("metadata", "console"):
        return {**_guest_facing(plan, member), "api_database": {"connection": plan.database_url(member.account)}}
    if member.kind == "images":
        address = {"listen": ADDRESS, "listen_port": plan.ports[member.name]}
        return {
            "image_gateway": {**address, "ticket_keys": plan.folder.image_ticket_key()},
            "api_database": {"connection": plan.database_url(member.account)},
            "glance": login,
        }
    bus = {"transport_url": plan.bus_url(member.account)}
    if member.kind == "compute":
        host = {"state_path": plan.folder.state_path(member.name), "compute_driver": plan.layout.driver}
        host["console_gate_port"] = plan.ports.get(consoles_port(member.name), 0)
        port = plan.ports.get(disks_port(member.name))
        disks = {"libvirt": {"disk_transfer_port": port}} if port else {}
        credentials = plan.credentials[member.name]
        enrolment = {"host_id": credentials.id, "private_key": credentials.private_key}
        return {"DEFAULT": {**bus, **host}, "enrolment": enrolment, **disks}
    database = {"connection": plan.database_url(member.account)}
    if member.kind == "cell":
        return {"DEFAULT": bus, "database": database}
    if member.kind in ("api", "conductor"):
        database["encryption_keys"] = plan.folder.encryption_key()
    if member.kind == "api":
        address = {"osapi_compute_listen": ADDRESS, "osapi_compute_listen_port": plan.ports[member.name]}
        consoles = {
            "vnc": {"novncproxy_base_url": f"{plan.http_url('console')}/vnc_lite.html"},
            "serial_console": {"base_url": f"ws://{ADDRESS}:{plan.ports['console']}/"},
        }
        # Guests cannot reach the metadata service here.
        drives = {"force_config_drive": plan.layout.driver != "fake"}
        ironic = {"auth_type": "none", "endpoint_override": plan.layout.ironic_url}
        return {
            **({"ironic": ironic} if plan.layout.driver == "ironic" else {}),
            "DEFAULT": {**bus, **address, **drives},
            "api_database": database,
            **authtoken,
            **neighbours,
            **consoles,
        }
    if member.kind == "conductor":
        # The built-in network service sends no events.
        return {
            "DEFAULT": bus,
            "api_database": database,
            **neighbours,
            "recovery": {"fake_hosts_path": plan.folder.hosts},
            "fencing": {"devices_path": plan.folder.fence_devices},
            "image_gateway": {"url": plan.http_url("images"), "ticket_keys": plan.folder.image_ticket_key()},
            "conductor": {"live_migration_wait_for_vif_plug": False},
        }
    return {"DEFAULT": bus, "api_database": database}


def _guest_facing(plan: Plan, member: Member) -> Sections:
    port = plan.ports[member.name]
    if member.kind == "console":
        return {"console": {"listen": ADDRESS, "listen_port": port}}
    return {
        "DEFAULT": {"metadata_listen": ADDRESS, "metadata_listen_port": port},
        "neutron": {"metadata_proxy_shared_secret": plan.folder.passwords(["metadata"])["metadata"]},
    }


def _render(*layers: Sections) -> str:
    merged: dict[str, dict[str, object]] = {}
    for layer in layers:
        for section, values in layer.items():
            merged.setdefault(section, {}).update(values)
    return HEADER + "".join(
        f"\n[{section}]\n" + "".join(f"{name} = {escape(value)}\n" for name, value in values.items())
        for section, values in merged.items()
    )
