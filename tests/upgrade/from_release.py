"""The manual's steps for the upgrade from 0.1.0. Where it has a block of commands, that block is run."""

import contextlib
import re
import textwrap

from harness import free_ports
from harness.frozen_replica import as_administrator
from tests.cloud.configs import render
from tests.upgrade import release
from tests.upgrade.by_hand import CONTROL_PLANE, operating
from wharfinger.apidb.schema import grants
from wharfinger.standalone.plan import monitoring_port


def run_manuals_block(operator, word):
    manual = (release.ROOT / "docs/operator/upgrades.md").read_text()
    (block,) = (block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if word in block)
    (operator.home / "hosts.txt").write_text("".join(f"{name}\n" for name in operator.named("compute")))
    return operator.shell(textwrap.dedent(block))


@contextlib.contextmanager
def editing(operator, name):
    parser = operator.cloud.config(name)
    yield parser
    with operator.cloud.config_file(name).open("w") as file:
        parser.write(file)


def add_image_gateway(operator, port):
    plan, key = operator.plan, operator.folder.image_ticket_key()
    plan.ports |= {"images": port, monitoring_port("images"): port + 1}
    account = plan.database_accounts["images"]
    with as_administrator(operator.folder.data / "mariadb") as cursor:
        cursor.execute(f"CREATE USER 'images'@'127.0.0.1' IDENTIFIED BY '{account.password}'")
    gateway = {
        "monitoring": {"port": plan.ports[monitoring_port("images")]},
        "image_gateway": {"listen_port": plan.ports["images"], "ticket_keys": key},
        "api_database": {"connection": plan.database_url("images")},
        "glance": dict(operator.cloud.config("conductor")["glance"]),
    }
    operator.cloud.config_file("images").write_text(render(gateway))
    with operator.cloud.config_file("conductor").open("a") as file:
        file.write(render({"image_gateway": {"url": plan.http_url("images"), "ticket_keys": key}}))


def narrow_grants(operator):
    with as_administrator(operator.folder.data / "mariadb") as cursor:
        for daemon in grants.GRANTS:
            account = f"'{daemon}'@'127.0.0.1'"
            cursor.execute(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account}")
            for statement in grants.statements(daemon, "api", account):
                cursor.execute(statement)


@contextlib.contextmanager
def upgraded_control_plane(cloud):
    """Steps 2 to 6."""
    with free_ports() as port, operating(cloud) as operator:
        operator.stop(*(name for name in operator.named(*CONTROL_PLANE) if name != "images"))
        run_manuals_block(operator, "delete_vhost")
        for name in operator.named("api", "conductor"):
            with editing(operator, name) as config:
                config["api_database"]["encryption_keys"] = operator.folder.encryption_key()
        add_image_gateway(operator, port)
        operator.sync("conductor")
        narrow_grants(operator)
        operator.sync("cell1")
        operator.start(*operator.named(*CONTROL_PLANE))
        yield operator


def enrol_hosts(operator):
    """Step 7."""
    said = run_manuals_block(operator, "host enrol")
    assert "warning" not in said, said


def upgrade_host(operator, name):
    """Step 8. The operator starts it with its file from step 7."""
    with editing(operator, name) as config:
        del config["glance"], config["DEFAULT"]["transport_url"]
        if config["DEFAULT"]["compute_driver"] == "libvirt":
            del config["libvirt"]["live_migration_inbound_uri"]
            # This libvirtd is not root, so it cannot enter state_path.
            runtime = (operator.folder.hosts / "host1" / "libvirt" / "runtime").resolve()
            runtime.chmod(0o2700)
            config["libvirt"].update(virt_type="qemu", live_migration_socket_dir=str(runtime))
            # The release's qemu.conf has migrate_tls_force.
            config["libvirt"]["live_migration_with_native_tls"] = "true"
    operator.stop(name)
    operator.start(name)
