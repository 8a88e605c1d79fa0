"""The devstack plugin, with stand-ins for devstack's functions and real daemons from the files that it writes."""

import configparser
import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest
import yaml

from harness import Client, is_alive, until
from harness.cloud import require_backends
from harness.databases import supervisor_in
from harness.http import User
from harness.machine import environment, free_ports, require_programs
from tests.cli.test_manage import manage_with, said
from tests.guests.helpers import console_url, open_console, read_until, signed
from tests.support.guide import guides_grants
from wharfinger.apidb.schema.grants import GRANTS
from wharfinger.cli.host import CREDENTIALS
from wharfinger.cli.rabbitmqctl import Rabbitmqctl
from wharfinger.common.bus import host_access
from wharfinger.standalone import mariadb, rabbitmq
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.services import seed
from wharfinger.standalone.supervisor import Command, Program

pytestmark = pytest.mark.process

PROJECT = Path(__file__).parents[2]
SCRIPTS = sysconfig.get_path("scripts")
STACK = ["stack pre-install", "stack install", "stack post-config", "stack extra", "stack test-config"]
VHOSTS = ["wharfinger_top", "wharfinger_cell1", "wharfinger_cell2"]
AGENTS = ["metadata_agent.ini", "ovn_agent.ini"]
EARLIER_HOST = host_access.user(str(uuid.uuid4()))
NOWHERE = {
    "DATABASE_URL": "mysql+pymysql://root:secret@db.invalid",
    "RABBIT_PASSWORD": "secret",
    "RABBIT_ADDRESS": "rabbit.invalid:5672",
    "KEYSTONE_URL": "http://keystone.invalid/v3",
    "SERVICE_USER": "nova",
    "SERVICE_PASSWORD": "secret",
}


class Devstack:
    def __init__(self, work, **settings):
        self.work, self.conf_dir = work, work / "etc"
        venv = work / "data/wharfinger-venv/bin"
        venv.mkdir(parents=True)
        for program in Path(SCRIPTS).glob("wharfinger*"):
            (venv / program.name).symlink_to(program)
        (work / "bin").mkdir()
        # Not functions, because `wharfinger host enrol` runs the last two.
        for path, command in {
            venv / "pip": f'echo pip "$@" >>{work}/calls',
            work / "bin/sudo": 'exec "$@"',
            work / "bin/rabbitmqctl": 'exec "$RABBITMQCTL" "$@"',
        }.items():
            path.write_text(f"#!/bin/sh\n{command}\n")
            path.chmod(0o755)
        library = work / "devstack/lib/nova_plugins/functions-libvirt"
        library.parent.mkdir(parents=True)
        library.write_text("install_libvirt() { note install_libvirt; }\n")
        for name in AGENTS:
            (work / name).touch()
        self.settings = {
            "PROJECT": PROJECT,
            "WORK": work,
            "WHARFINGER_CONF_DIR": self.conf_dir,
            "REGION_NAME": seed.REGION,
            "PATH": f"{work}/bin:{SCRIPTS}:{os.environ['PATH']}",
            **NOWHERE,
            **settings,
        }

    def run(self, *phases, expect=0):
        env = environment(**{name: str(value) for name, value in self.settings.items()})
        command = ["bash", Path(__file__).with_name("stand_ins.sh"), *phases]
        done = subprocess.run(command, env=env, capture_output=True, text=True, cwd=self.work)
        logs = "".join(log.read_text()[-2000:] for log in self.work.glob("wf-*.log")) if done.returncode else ""
        assert done.returncode == expect, done.stderr + logs
        return done.stderr

    def calls(self, name):
        lines = (self.work / "calls").read_text().splitlines()
        return [line.removeprefix(name).strip() for line in lines if f"{line} ".startswith(f"{name} ")]

    def pids(self):
        return [int(path.read_text()) for path in self.work.glob("wf-*.pid")]


def read_ini(path):
    parser = configparser.ConfigParser(interpolation=None, default_section="none")
    parser.read_string(path.read_text())
    return parser


@contextlib.contextmanager
def the_rest_of_a_cloud(folder, port):
    """MariaDB, RabbitMQ, and the built-in services in the places of Keystone, Glance and Neutron."""
    require_backends()
    supervisor, password = supervisor_in(folder), secrets.token_hex(8)
    offsets = dict(
        enumerate(["identity", "image", "network", "compute", "placement", "db", "rabbitmq", "epmd", "erlang"])
    )
    ports = {name: port + offset for offset, name in offsets.items()}
    catalog = {name: f"http://{ADDRESS}:{ports[name]}" for name in list(ports)[:5]}
    catalog |= {"identity": catalog["identity"] + "/v3", "compute": catalog["compute"] + "/v2.1"}
    seeded = seed.seed(folder / "services", catalog, seed.PLACEHOLDER)
    login = seeded.service.auth_options(catalog["identity"])
    own = {"path": folder / "services", **{f"{name}_port": ports[name] for name in ("identity", "image", "network")}}
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_dict({"services": own, "keystone_authtoken": login, "monitoring": {"port": 0}})
    with (folder / "services.conf").open("w") as file:
        parser.write(file)
    launch = "from wharfinger.standalone.services.daemon import DAEMON; DAEMON.main()"
    command = Command([sys.executable, "-P", "-c", launch, "--config-file", str(folder / "services.conf")])

    names = ["wharfinger_api", "wharfinger_cell1", "wharfinger_cell2"]
    # Naming a database in an account makes it. The plugin has accounts of the same names.
    owners = [mariadb.Account(f"owner_of_{name}", password, name) for name in names]
    accounts = [mariadb.Account("stack", password, None), *owners]
    database = mariadb.MariaDB(folder / "mariadb", ports["db"], accounts)
    with socket.create_server((ADDRESS, ports["epmd"])) as epmd:
        users = [rabbitmq.Account(vhost, password, vhost) for vhost in VHOSTS]
        users.append(rabbitmq.Account(EARLIER_HOST, password, VHOSTS[1]))
        broker = rabbitmq.RabbitMQ(folder / "rabbitmq", ports, epmd, users)
        database.install(supervisor)
        with supervisor.running(*broker.programs, database.program, Program("services", lambda: command)):
            supervisor.wait_until(lambda: None if database.answers() and broker.answers() else "backends")
            admin = seeded.admin.auth_options(catalog["identity"])
            clouds = {"devstack-admin": {"auth_type": admin.pop("auth_type"), "auth": admin}}
            (folder / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))
            yield (
                seeded,
                {
                    "DATABASE_URL": accounts[0].url(ports["db"]).rstrip("/"),
                    "DATABASE_USER": "stack",
                    "DATABASE_PASSWORD": password,
                    "DATABASE_PORT": ports["db"],
                    "MYSQL_HOST": ADDRESS,
                    "RABBIT_PASSWORD": password,
                    "RABBITMQCTL": folder / "rabbitmq" / "rabbitmqctl",
                    "RABBIT_ADDRESS": f"{ADDRESS}:{ports['rabbitmq']}",
                    "KEYSTONE_URL": catalog["identity"],
                    "SERVICE_USER": login["username"],
                    "SERVICE_PASSWORD": login["password"],
                    "OS_CLIENT_CONFIG_FILE": folder / "clouds.yaml",
                    "OS_MONITORING__PORT": 0,
                    "OS_DEFAULT__CONSOLE_GATE_PORT": 0,
                    "WHARFINGER_METADATA_PORT": port + 10,
                    "WHARFINGER_CONSOLE_PORT": port + 11,
                    "WHARFINGER_IMAGES_PORT": port + 12,
                    "WHARFINGER_API_PORT": ports["compute"],
                    "WHARFINGER_PLACEMENT_PORT": ports["placement"],
                },
            )


@pytest.mark.real
@pytest.mark.slow
def test_every_phase_makes_a_cloud_that_boots_a_server_and_then_removes_it(tmp_path):
    require_programs("curl")
    with free_ports() as port, the_rest_of_a_cloud(tmp_path / "rest", port) as (seeded, settings):
        stack = Devstack(tmp_path, WHARFINGER_DRIVER="fake", WHARFINGER_CELLS=2, WHARFINGER_CELL=2, **settings)
        node2 = Devstack(
            tmp_path / "node2",
            WHARFINGER_ROLE="compute",
            WHARFINGER_DRIVER="fake",
            WHARFINGER_ENROLMENT=tmp_path / "node2.conf",
            **settings,
        )
        try:
            assert "warning" not in stack.run(*STACK)
            demo = User(settings["KEYSTONE_URL"], "demo", seeded.demo.password, "demo")
            tempest = read_ini(tmp_path / "tempest.conf")
            server = demo.boot(flavorRef=tempest["compute"]["flavor_ref"])
            assert server["links"][0]["href"] == f"http://cloud.test/compute/v2.1/servers/{server['id']}"
            assert tempest.getboolean("service_available", "nova")
            until(lambda: all("has started" in log.read_text() for log in tmp_path.glob("wf-*.log")))
            for agent in (read_ini(tmp_path / name)["DEFAULT"] for name in AGENTS):
                headers = signed(agent["metadata_proxy_shared_secret"], server["id"], demo.project_id)
                metadata = Client(f"http://{ADDRESS}:{agent['nova_metadata_port']}")
                assert metadata.read("/openstack/latest/meta_data.json", headers=headers)["uuid"] == server["id"]
            with open_console(console_url(demo, server["id"]).replace("cloud.test", ADDRESS)) as console:
                read_until(console, server["id"].encode())
            manage = manage_with(stack.conf_dir / "wharfinger-conductor.conf")
            output = "--output", tmp_path / "node2.conf", "--rabbitmqctl", settings["RABBITMQCTL"]
            said(manage("host", "enrol", "node2", "--cell", "cell1", *output))
            (node2.work / "wharfinger.apache.conf").symlink_to(tmp_path / "wharfinger.apache.conf")
            node2.run(*STACK)
            hosts = [row.split() for row in said(manage("host", "list")).splitlines()[1:]]
            assert {name: (cell, state) for name, cell, _, state, *_ in hosts} == {
                socket.gethostname(): ("cell2", "in-use"),
                "node2": ("cell1", "in-use"),
            }
            users = Rabbitmqctl(str(settings["RABBITMQCTL"])).users()
            assert users == {*VHOSTS, *(host_access.user(row[2]) for row in hosts)}
            for daemon in GRANTS:
                url = read_ini(stack.conf_dir / f"wharfinger-{daemon}.conf")["api_database"]["connection"]
                assert f"//wharfinger_{daemon}:" in url
            pids = stack.pids() + node2.pids()
            node2.run("unstack", "clean")
            stack.run("unstack", "clean")
            until(lambda: not any(map(is_alive, pids)))
        finally:
            for pid in filter(is_alive, stack.pids() + node2.pids()):
                os.kill(pid, signal.SIGKILL)

    assert stack.calls("recreate_database") == ["wharfinger_api", "wharfinger_cell1", "wharfinger_cell2"]
    granted = {line for line in (tmp_path / "sql").read_text().splitlines() if line.startswith("GRANT")}
    assert {line.replace("wharfinger_", "") for line in granted} == set(guides_grants())
    assert stack.calls("rpc_backend_add_vhost") == VHOSTS
    assert set(stack.calls("logs in as")) == {call.split()[0] for call in stack.calls("create_service_user")}
    assert [call.split()[2] for call in stack.calls("get_or_create_endpoint")] == [
        "http://cloud.test/compute/v2.1",
        "http://cloud.test/placement",
    ]
    assert not {"n", "placement"} & {name.split("-")[0] for name in (tmp_path / "enabled").read_text().split(",")}
    assert not [*tmp_path.glob("data/*"), *tmp_path.glob("etc"), *tmp_path.glob("*.apache.conf")]


def further_node(folder, **settings):
    """It is enrolled in the third cell."""
    host_id, path = str(uuid.uuid4()), folder / "node2.conf"
    url = f"rabbit://{host_access.user(host_id)}:own@rabbit.invalid/wharfinger_cell3"
    path.write_text(CREDENTIALS.format(name="node2", url=url, host_id=host_id, private_key=secrets.token_hex(32)))
    return Devstack(folder, **{"WHARFINGER_ROLE": "compute", "WHARFINGER_ENROLMENT": path} | settings)


@pytest.mark.parametrize("mistake", [{"WHARFINGER_CELL": 2}, {"WHARFINGER_CELL": 3, "WHARFINGER_ENROLMENT": ""}])
def test_a_further_node_that_is_not_enrolled_in_its_cell_is_given_the_command(tmp_path, mistake):
    complaint = further_node(tmp_path, **mistake).run(*STACK, expect=1)
    assert f"host enrol {socket.gethostname()} --cell cell{mistake['WHARFINGER_CELL']} --output" in complaint
    assert (tmp_path / "calls").read_text() == "define_plugin wharfinger\n"


@pytest.mark.parametrize("driver", ["libvirt", "ironic", "hyperv", "fake"])
def test_a_further_node_gets_only_a_compute_host_with_a_file_that_the_daemon_accepts(tmp_path, driver):
    from wharfinger.compute.daemon import DAEMON

    stack = further_node(tmp_path, WHARFINGER_CELL=3, WHARFINGER_DRIVER=driver)
    stack.run(*STACK[:3])
    files = sorted(stack.conf_dir.rglob("*.conf"))
    assert {path.name for path in files} == {"wharfinger-compute.conf", "enrolment.conf", "wharfinger.conf"}
    assert not [path for path in files if "secret@" in path.read_text()]
    conf = DAEMON.configure([f"--config-file={path}" for path in files])
    assert (conf.compute_driver, conf.transport_url.rpartition("/")[2]) == (driver, "wharfinger_cell3")
    assert stack.calls("pip") == [
        f"install --constraint {PROJECT}/constraints.txt --editable {PROJECT}" + f"[{driver}]" * (driver != "fake")
    ]
    assert len(stack.calls("install_libvirt")) == (driver == "libvirt")
    assert stack.calls("recreate_database") == stack.calls("create_service_user") == []
    assert read_ini(tmp_path / AGENTS[1])["DEFAULT"]["metadata_proxy_shared_secret"]
    assert not (tmp_path / "absent.ini").exists()


@pytest.mark.parametrize(
    "setting",
    [
        "WHARFINGER_ROLE=cell",
        "WHARFINGER_DRIVER=xen",
        "WHARFINGER_CELLS=0",
        "WHARFINGER_CELL=2",
        "WHARFINGER_ENROLMENT=a",
    ],
)
def test_a_bad_setting_is_named_before_anything_is_done(tmp_path, setting):
    name, value = setting.split("=")
    assert name in Devstack(tmp_path, **{name: value}).run(*STACK, expect=1)
    assert (tmp_path / "calls").read_text() == "define_plugin wharfinger\n"
