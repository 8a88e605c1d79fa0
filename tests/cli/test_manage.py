"""`wharfinger db` and `wharfinger cell`."""

import contextlib

import pytest
import sqlalchemy as sa

from harness import free_ports, run_script, until
from harness.databases import KEY
from tests.support.watching import refusal
from wharfinger.common.db.database import Database

# No broker is there.
TOP = "rabbit://conductor:top-secret@127.0.0.1:1/top"
CELL = "rabbit://conductor:cell-secret@127.0.0.1:1/cell1"


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=[pytest.mark.real, pytest.mark.slow])])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.sqlite"
    return request.getfixturevalue("mariadb").fresh_url()


def manage_with(path, text=None):
    if text is not None:
        path.write_text(text)

    def manage(*arguments, **options):
        done = run_script("wharfinger", *arguments, "--config-file", path, **options)
        assert "secret" not in done.stdout + done.stderr
        return done

    return manage


def conductor(folder, url):
    text = f"[DEFAULT]\ntransport_url = {TOP}\n[api_database]\nconnection = {url}\nencryption_keys = {KEY}\n"
    return manage_with(folder / "conductor.conf", text)


def said(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def listed(manage):
    return [line.split() for line in said(manage("cell", "list")).splitlines()[1:]]


def tables_in(url):
    with contextlib.closing(Database(url)) as database:
        return set(sa.inspect(database.engine).get_table_names())


@pytest.mark.process
def test_the_cell_commands_find_the_conductors_file(tmp_path):
    (tmp_path / ".wharfinger").mkdir()
    path = tmp_path / ".wharfinger/wharfinger-conductor.conf"
    said(manage_with(path, f"[api_database]\nconnection = sqlite:///{tmp_path}/test.sqlite\n")("db", "sync"))
    assert said(run_script("wharfinger", "cell", "list", env={"HOME": str(tmp_path)})).startswith("NAME")


@pytest.mark.process
def test_cells_are_added_listed_and_removed_once_the_database_is_synced(tmp_path, url):
    manage = conductor(tmp_path, url)
    assert "run `wharfinger db sync`" in refusal(manage("cell", "list"))
    assert said(manage("db", "sync")) == "The API database is up to date.\n"
    assert "Connection refused" in refusal(manage("cell", "add", "cell1", input=CELL))
    assert listed(manage) == []
    said(manage("cell", "add", "cell1", "--no-check", input=f"{CELL}\r\n"))
    said(manage("db", "sync"))
    assert listed(manage) == [["cell1", "never-heard", "0", "?", "rabbit://conductor:***@127.0.0.1:1/cell1", "-"]]
    assert "cell1" in refusal(manage("cell", "add", "cell1", "--no-check", "--transport-url", f"{CELL}b"))
    assert "the bus of the cell cell1" in refusal(manage("cell", "add", "cell2", "--no-check", input=CELL))
    assert "no cell named 'cell2'" in refusal(manage("cell", "update", "cell2", "--no-check", input=f"{CELL}b"))
    said(manage("cell", "remove", "cell1"))
    assert "no cell named 'cell1'" in refusal(manage("cell", "remove", "cell1"))
    assert listed(manage) == []


@pytest.mark.process
def test_a_cells_database_gets_its_own_tables_and_is_never_taken_for_the_apis(tmp_path, url):
    cell = manage_with(tmp_path / "cell.conf", f"[database]\nconnection = {url}\n")
    assert said(cell("db", "sync")) == "The cell database is up to date.\n"
    made = tables_in(url)
    assert "hosts" in made
    assert "belongs to another role" in refusal(conductor(tmp_path, url)("db", "sync"))
    assert tables_in(url) == made


@pytest.mark.process
@pytest.mark.parametrize(
    ("name", "bus", "complaint"),
    [
        ("a b", CELL, "A cell's name is"),
        ("cell1", "", "must have the form"),
        ("cell1", "rabbit://user:a/secret@127.0.0.1/cell1", "must have the form"),
        ("cell1", "rabbit://user:secret@127.0.0.1:port/cell1", "must have the form"),
        ("cell1", "rabbit://other:secret@localhost:1/top", "That is the top bus"),
    ],
)
def test_a_bad_cell_is_refused(tmp_path, name, bus, complaint):
    assert complaint in refusal(conductor(tmp_path, "sqlite://")("cell", "add", name, input=bus))


@pytest.mark.process
@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "sets either"),
        ("[database]\nconnection = sqlite://\n[api_database]\nconnection = sqlite://", "not both"),
        ("[api_database]\nconection = sqlite://", "line 2: [api_database] has no option conection"),
        ("[api_database]\nconnection = postgresql://user:secret@127.0.0.1/api", "expected mysql+pymysql://"),
        ("[api_database]\nconnection = mysql+pymysql://user:secret@127.0.0.1:{port}/api", "Can't connect"),
        ("[api_database]\nconnection = sqlite:///{folder}/absent/api.sqlite", "unable to open"),
        ("[api_database]\nconnection = sqlite:///{folder}/db.conf", "not a database"),
    ],
)
def test_db_sync_says_what_is_wrong(tmp_path, text, complaint):
    with free_ports() as port:
        manage = manage_with(tmp_path / "db.conf", text.format(port=port, folder=tmp_path))
        assert complaint in refusal(manage("db", "sync"))


def test_a_cell_is_removed_with_its_hosts_but_never_with_a_server(start_cloud):
    cloud = start_cloud("--cells", 2, "--hosts", 3)
    manage = manage_with(cloud.config_file("conductor"))
    assert [row[:4] for row in listed(manage)] == [["cell1", "up", "2", "2"], ["cell2", "up", "1", "1"]]
    server_id = cloud.admin.boot(host="host2")["id"]
    assert server_id in refusal(manage("cell", "remove", "cell2"))
    with cloud.hosts["host2"].switched("hold/destroy"):
        cloud.admin.compute.delete(f"/servers/{server_id}", expect=204)
        assert server_id in refusal(manage("cell", "remove", "cell2"))
    until(lambda: not cloud.allocations(server_id))
    assert said(manage("cell", "remove", "cell2")) == "Removed the cell cell2 and its 1 host(s).\n"
    assert set(cloud.providers()) == set(cloud.host_states()) == {"host1", "host3"}
    assert cloud.admin.boot()["status"] == "ACTIVE"
