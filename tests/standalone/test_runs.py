"""Starting, stopping and starting again."""

import contextlib
import json
import re
import signal
import socket
import subprocess
import sysconfig

import pytest

from harness import Cloud, free_ports, is_alive, run_script, until
from harness.cloud import START_TIMEOUT
from harness.machine import missing
from tests.support.watching import refusal
from wharfinger.drivers import storage_id
from wharfinger.standalone import libvirtd

pytestmark = pytest.mark.process


@pytest.fixture
def idle(tmp_path):
    """A Cloud that has not been started."""
    with contextlib.closing(Cloud(tmp_path / "cloud")) as cloud:
        yield cloud


def up(cloud, *arguments):
    return run_script("wharfinger", "up", "--dir", cloud.dir, "--port", cloud.port, *arguments)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "signum",
    [
        signal.SIGTERM,
        signal.SIGKILL,
        *(pytest.param(s, marks=pytest.mark.slow) for s in (signal.SIGINT, signal.SIGHUP)),
    ],
    ids=lambda s: s.name,
)
def test_a_second_run_carries_on_however_the_first_ended(idle, signum):
    cloud = idle.start(["--port", idle.port, "--driver", "fake", "--cells", 2])
    clouds, providers, admin = cloud.clouds, cloud.providers(), cloud.admin
    done = admin.boot()["id"]
    admin.compute.delete("/flavors/2", expect=202)
    with cloud.hosts["host2"].switched("hold/spawn"):
        half_done = admin.create(host="host2")
        until(lambda: half_done in cloud.hosts["host2"].guests())
        assert cloud.stop(signum) == (-signum if signum == signal.SIGKILL else 0)
    assert "Traceback" not in cloud.output() + cloud.logs()
    for port in cloud.ports.values():
        socket.create_server(("127.0.0.1", port)).close()

    cloud.start([])
    assert (cloud.clouds, cloud.providers()) == (clouds, providers)
    assert [flavor["name"] for flavor in admin.compute.read("/flavors")["flavors"]] == ["m1.tiny"]
    for server_id in (done, half_done):
        admin.wait_for(server_id, "ACTIVE")
    cloud.assert_consistent()


@pytest.mark.slow
def test_ctrl_c_during_the_start_ends_it_quietly_and_spoils_nothing(idle):
    idle.launch()
    until((idle.dir / "ports.json").exists, interval=0.005)
    assert idle.stop(signal.SIGINT) == 0
    assert "Traceback" not in idle.output()
    assert idle.start().admin.boot()["status"] == "ACTIVE"


@pytest.mark.real
@pytest.mark.slow
def test_a_later_run_may_move_the_ports_and_add_hosts_but_change_nothing_else(idle):
    server_id = idle.start().admin.boot()["id"]
    idle.stop()
    before = contents(idle.dir)
    for flags, made_with in [
        (["--hosts", 1], "--hosts 2"),
        (["--cells", 2], "--cells 1"),
        (["--driver", "libvirt"], "--driver fake"),
        (["--distributed"], "no --distributed"),
    ]:
        assert f"was made with {made_with}." in refusal(up(idle, *flags))
    assert contents(idle.dir) == before

    with free_ports() as port:
        idle.start(["--port", port, "--hosts", 3])
        admin = idle.login("wharfinger")
        assert admin.compute.url == f"http://127.0.0.1:{port + 1}/v2.1"
        assert admin.server(server_id)["status"] == "ACTIVE"
        assert admin.boot(host="host3")["OS-EXT-SRV-ATTR:host"] == "host3"
        idle.stop()


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "words"), [("off", "powered off"), ("cut", "cut off")])
def test_a_host_that_is_off_does_not_hold_up_the_start(idle, switch, words):
    (idle.dir / "hosts" / "host1").mkdir(parents=True)
    idle.hosts["host1"].set(switch)
    assert f"({words}: host1)" in idle.start().output()
    assert idle.admin.boot()["OS-EXT-SRV-ATTR:host"] == "host2"


@pytest.mark.parametrize("mode", [[], pytest.param(["--distributed"], marks=[pytest.mark.real, pytest.mark.slow])])
def test_a_host_that_cannot_report_is_awaited_with_its_reason(tmp_path, mode):
    with contextlib.closing(Cloud(tmp_path / "cloud", *mode)) as cloud:
        marker = cloud.dir / "hosts" / "host2" / "state" / "instances" / storage_id.MARKER
        marker.parent.mkdir(parents=True)
        marker.write_text("damaged")
        cloud.launch()
        reason = re.compile('Still waiting for host2, which last logged ".*has a damaged .storage-id.*')
        (said, *_) = until(lambda: reason.findall(cloud.output()), START_TIMEOUT)
        marker.unlink()
        until(cloud.is_ready)
        assert cloud.output().count(said) == 1


def test_it_runs_on_when_nobody_reads_its_output(idle):
    idle.launch(stdout=subprocess.PIPE)
    idle.process.stdout.close()
    until(lambda: "host2 has joined" in (idle.logs() if idle.log_file().exists() else ""))
    assert idle.admin.boot()["status"] == "ACTIVE"
    assert idle.stop() == 0


def test_a_second_up_on_a_running_folder_is_refused_and_harms_nothing(cloud):
    ports = cloud.ports
    with free_ports() as port:
        assert "in use by another" in refusal(run_script("wharfinger", "up", "--dir", cloud.dir, "--port", port))
    assert cloud.ports == ports
    cloud.admin.delete(cloud.admin.boot()["id"])


def test_a_taken_port_is_named_and_nothing_is_made(idle):
    with socket.create_server(("127.0.0.1", idle.port + 3)):
        complaint = refusal(up(idle, "--driver", "fake"))
    assert f"port {idle.port + 3}: Address already in use. Choose another --port." in complaint
    assert not idle.dir.exists()


@pytest.mark.parametrize(
    ("flags", "status", "complaint"),
    [
        (["--hosts", "0"], 2, "--hosts: expected a number from 1 to"),
        (["--cells", "two"], 2, "--cells: expected a number"),
        (["--port", "65530"], 2, "--port: expected a number from 1 to 65516"),
        (["--dir", ""], 2, "--dir: expected the path"),
        (["--dir", "a\nb"], 1, "printable"),
        (["--driver", "fake", "--replicas", "2"], 1, "--replicas needs --distributed"),
        (["--driver", "xen"], 1, "no driver named 'xen'. Choose from: fake, hyperv, ironic, libvirt"),
    ],
)
def test_a_bad_flag_is_named_and_nothing_is_made(idle, flags, status, complaint):
    assert complaint in refusal(up(idle, *flags), status)
    assert not idle.dir.exists()


@pytest.mark.parametrize("name", ["clouds.yaml", "etc/api.conf", "pids/mine"])
def test_a_folder_with_somebody_elses_files_is_left_alone(idle, name):
    (idle.dir / name).parent.mkdir(parents=True)
    (idle.dir / name).write_text("mine")
    before = contents(idle.dir)
    assert f"already has {name.partition('/')[0]}" in refusal(up(idle, "--driver", "fake"))
    assert contents(idle.dir) == before


def test_a_file_is_no_folder(idle):
    idle.dir.write_text("mine")
    assert f"{idle.dir}: Not a directory" in refusal(up(idle, "--driver", "fake"))


@pytest.mark.parametrize("name", ["my clöud 雲 ", r"""$HOME \$x 100%25 ?a=b&c #1;'"@:[x]*""", "long" * 50], ids=len)
def test_any_printable_name_will_do_for_the_folder(tmp_path, name):
    with Cloud(tmp_path / name) as cloud:
        cloud.admin.boot()
        cloud.assert_consistent()
        assert "has joined" in cloud.logs()
    assert [path for path in tmp_path.iterdir() if path.is_dir()] == [cloud.dir]


def test_a_relative_folder_is_made_with_its_parents(idle):
    idle.start(["--dir", "./new/../cloud", "--port", idle.port, "--driver", "fake"], cwd=idle.dir.parent)
    assert f"OS_CLIENT_CONFIG_FILE={idle.dir}/clouds.yaml" in idle.output()


@pytest.mark.real
@pytest.mark.parametrize("mode", [[], ["--distributed"]], ids=["one-process", "distributed"])
def test_a_typo_in_local_conf_is_named_before_anything_starts(tmp_path, mode):
    with contextlib.closing(Cloud(tmp_path / "cloud", *mode, config="[api]\nmax_limmit = 5\n")) as cloud:
        complaint = refusal(up(cloud, *cloud.arguments))
    assert "local.conf, line 2: [api] has no option max_limmit. Did you mean max_limit?" in complaint
    assert not any((cloud.dir / "logs").iterdir())


def test_local_conf_reaches_the_daemons(start_cloud):
    cloud = start_cloud(config="[api]\nmax_limit = 1\n")
    assert len(cloud.admin.compute.read("/flavors")["flavors"]) == 1


def test_a_damaged_file_is_named(idle):
    idle.dir.mkdir()
    (idle.dir / "layout.json").write_text("{")
    assert "layout.json is damaged" in refusal(up(idle))


def test_an_unexpected_error_reaches_the_terminal(idle):
    idle.start().stop()
    with contextlib.closing(idle.api_database()) as database:
        database.write(lambda connection: connection.exec_driver_sql("ALTER TABLE cells RENAME heard_at TO spoiled"))
    done = up(idle)
    assert done.returncode == 1
    assert "heard_at" in done.stderr


@pytest.mark.real
def test_without_libvirt_it_uses_the_fake_driver_and_says_why(idle):
    bare = {"PATH": sysconfig.get_path("scripts")}
    done = run_script("wharfinger", "up", "--dir", idle.dir, "--driver", "libvirt", env=bare)
    assert re.search(r"libvirt driver cannot be used: \S+ is not installed", refusal(done))
    idle.start(["--port", idle.port], env=bare)
    assert re.match(r"Using the fake driver: \S+ is not installed", idle.output())


@pytest.mark.real
def test_with_libvirt_it_uses_that_and_ends_its_libvirtds(idle):
    if obstacle := libvirtd.why_unusable():
        missing(obstacle)
    idle.start(["--port", idle.port, "--hosts", 1])
    assert idle.output().startswith("Using the libvirt driver: libvirt is installed.")
    assert json.loads((idle.dir / "layout.json").read_text())["driver"] == "libvirt"
    assert idle.host_states() == {"host1": "up"}
    children = idle.children()
    (server,) = [child for child in children if child.pid == idle.pid("host1-libvirtd")]
    assert server.uids().effective != 0
    assert idle.stop() == 0
    assert not [child for child in children if is_alive(child)]
