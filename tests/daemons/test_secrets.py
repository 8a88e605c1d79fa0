"""What the API database holds, and what each account of the install guide can read of it."""

import contextlib
import secrets

import pymysql
import pytest
import sqlalchemy as sa

from harness import run_script
from harness.databases import KEY
from harness.site import Site
from tests.daemons.helpers import Checked
from tests.support.guide import guides_grants, guides_lines
from wharfinger.apidb import key_rotation
from wharfinger.apidb.hosts import cells
from wharfinger.apidb.records.attachment import Export, VolumeAttachment, VolumeRequest, VolumeState
from wharfinger.apidb.records.claim import Claim, LastOrder, LastReport
from wharfinger.apidb.records.server import Request, Server
from wharfinger.apidb.schema import tables
from wharfinger.apidb.schema.grants import GRANTS
from wharfinger.apidb.servers import commands, requests
from wharfinger.cli import db as db_command
from wharfinger.common.db.database import Database
from wharfinger.common.db.encryption import keys_of
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Flavor, Image, Offer

SERVER, NEW_KEY = "11111111-1111-4111-8111-111111111111", "f" * 64
BUS, ADMIN, CHAP, TICKET = SECRETS = "bus-password", "admin-password", "chap-password", "move-ticket"


def store_secrets(connection):
    cells.add_cell(connection, "cell1", f"rabbit://conductor:{BUS}@127.0.0.1/cell1")
    volume = VolumeState(size_gb=1, exports={"host1": Export(id="e", connection={"auth_password": CHAP})})
    attached = VolumeAttachment(
        id="a", server_id=SERVER, position=0, resource_id="v", request=VolumeRequest(device="/dev/vdb"), volume=volume
    )
    request = Request(id="r", user_id="u", project_id="p", now=0)
    names = dict.fromkeys(("project_id", "user_id", "name", "hostname", "reservation_id", "flavor_id", "image_id"), "x")
    flavor = Flavor(id="x", name="x", vcpus=1, memory_mb=1, root_gb=1)
    server = Server(id=SERVER, flavor=flavor, image=Image(id="x"), created_at=0, updated_at=0, **names)
    build = requests.NewServer(
        server=server,
        operation_id="o",
        request=request,
        attachments=[attached],
        command=commands.Build(admin_password=ADMIN),
    )
    requests.accept_builds(connection, [build])
    host = {"id": "h", "name": "host1", "cell": "cell1", "address": "", "revision": 0, "up": True, "boot_id": ""}
    connection.execute(tables.hosts.insert(), host | {"updated_at": 0})
    node = {"id": "h", "host_id": "h", "name": "", "present": True, "hypervisor_type": "", "hypervisor_version": 0}
    connection.execute(tables.nodes.insert(), node | {"architecture": "", "cpu_info": {}})
    ids = dict.fromkeys(("id", "server_id", "operation_id", "holder_id", "disks_id"), SERVER)
    claim = Claim(node_id="h", host_id="h", resources={}, created_at=0, **ids)
    claim.order = LastOrder(epoch=1, action={"spec": {"admin_password": ADMIN}})
    claim.report = LastReport(offer=Offer({"ticket": TICKET}))
    tables.CLAIMS.insert(connection, [claim])


def read_secrets(connection):
    kinds = tables.OPERATIONS, tables.CLAIMS, tables.ATTACHMENTS
    return cells.load_transport_urls(connection), *(kind.read(connection, kind.select) for kind in kinds)


def dump(url):
    """All that the account can read, by table and column."""

    def read(connection):
        if connection.dialect.name == "sqlite":
            listing = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        else:
            listing = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = DATABASE()"
        return {
            (table, column): connection.exec_driver_sql(f"SELECT `{column}` FROM `{table}`").scalars().all()
            for table, column in connection.exec_driver_sql(listing).all()
        }

    with contextlib.closing(Database(url)) as database:
        return database.read(read)


def exposed(url):
    text = repr(dump(url))
    return [secret for secret in SECRETS if secret in text]


def arguments(folder, url, *keys, bus=True):
    path = folder / "daemon.conf"
    text = f"[api_database]\nconnection = {url}\nencryption_keys = {', '.join(keys)}\n"
    conductor = "[DEFAULT]\ntransport_url = rabbit://u:p@127.0.0.1:1/top\n"
    conductor += f"[image_gateway]\nurl = http://127.0.0.1:1\nticket_keys = {KEY}\n"
    path.write_text(text + conductor * bus)
    return [f"--config-file={path}"]


def with_keys(url, *keys):
    return contextlib.closing(Database(url, keys=keys))


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def url(request, tmp_path):
    """Of a database with a secret of each kind."""
    url = f"sqlite:///{tmp_path}/api" if request.param == "sqlite" else request.getfixturevalue("mariadb")()
    db_command.sync(arguments(tmp_path, url))
    with with_keys(url, KEY) as database:
        database.write(store_secrets)
    return url


def test_db_sync_encrypts_what_an_earlier_release_stored_in_the_clear(url, tmp_path):
    assert not exposed(url)
    with with_keys(url, KEY) as database:
        before, decrypt = database.read(read_secrets), keys_of(database.engine.dialect).decrypt
        for column in key_rotation.COLUMNS:
            clear = sa.literal(decrypt(*dump(url)[column.table.name, column.name]), sa.Text)
            database.write(
                lambda db, column=column, clear=clear: db.execute(column.table.update().values({column: clear}))
            )
        assert exposed(url) == list(SECRETS)
        assert "5 secret value(s) are stored in the clear" in Checked("conductor", arguments(tmp_path, url, KEY)).text
        with pytest.raises(SetupError, match=r"encryption_keys must be set.*openssl rand"):
            db_command.sync(arguments(tmp_path, url))
        db_command.sync(arguments(tmp_path, url, KEY))
        assert not exposed(url)
        assert database.read(read_secrets) == before


def test_the_key_is_replaced_in_the_manuals_steps(url, tmp_path):
    def check(*keys):
        return Checked("conductor", arguments(tmp_path, url, *keys))

    with with_keys(url, KEY, NEW_KEY) as not_restarted, with_keys(url, NEW_KEY) as last:
        before = not_restarted.read(read_secrets)
        assert "lacks the key" in check(NEW_KEY).failures["encryption"]
        with pytest.raises(SetupError, match="lacks the key"):
            db_command.sync(arguments(tmp_path, url, NEW_KEY))
        assert "still needed for 5 value(s)" in check(NEW_KEY, KEY).warnings["encryption"]
        db_command.sync(arguments(tmp_path, url, NEW_KEY, KEY))
        assert "No value needs the key" in check(NEW_KEY, KEY).ok["encryption"]
        assert not_restarted.read(read_secrets) == last.read(read_secrets) == before


def test_a_value_that_a_daemon_writes_during_the_change_of_key_is_kept(url, monkeypatch):
    def change(connection):
        keys = keys_of(connection.dialect)
        decrypt = keys.decrypt

        def write_meanwhile(stored):
            cells.set_transport_url(connection, "cell1", "newer")
            return decrypt(stored)

        with monkeypatch.context() as patch:
            patch.setattr(keys, "decrypt", write_meanwhile)
            return key_rotation._encrypt(connection, tables.cells.c.transport_url, ["cell1"])

    with with_keys(url, NEW_KEY, KEY) as database:
        assert database.write(change) == 0
        assert database.read(cells.load_transport_urls) == {"cell1": "newer"}


@pytest.mark.process
@pytest.mark.parametrize("kind", ["api", "conductor"])
def test_a_daemon_with_another_key_than_the_clouds_does_not_start(url, tmp_path, kind):
    """An API would accept servers that no conductor could build or delete."""
    with contextlib.ExitStack() as stack:
        done = Site(tmp_path, stack).run(kind, f"[api_database]\nconnection = {url}\nencryption_keys = {NEW_KEY}")
    assert done.returncode == 78
    assert "encryption_keys lacks the key" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_bad_key_is_refused_and_not_shown(tmp_path):
    with pytest.raises(SetupError, match="encryption_keys: expected keys of 64 hex digits") as caught:
        db_command.sync(arguments(tmp_path, "sqlite://", KEY, "hunter2"))
    assert "hunter2" not in str(caught.value)


@pytest.mark.process
def test_the_guide_gives_the_grants_that_the_command_prints():
    assert run_script("wharfinger", "db", "grants").stdout.splitlines() == guides_grants()


@pytest.mark.real
def test_the_guides_accounts_read_no_secret(mariadb, tmp_path):
    """In a database of another name, and without TLS."""
    root = sa.make_url(mariadb())
    password = secrets.token_hex(8)

    def account(name):
        return root.set(username=name, password=password).render_as_string(hide_password=False)

    def run(*lines):
        with pymysql.connect(**root.translate_connect_args(username="user")) as connection:
            for line in lines:
                line = line.replace("DATABASE_PASSWORD' REQUIRE SSL", f"{password}'")
                connection.query(line.replace(" ON api.", f" ON {root.database}."))

    conductors, *others = guides_grants()
    run(*(line for line in guides_lines("sql") if line.startswith("CREATE USER")), conductors)
    db_command.sync(arguments(tmp_path, account("conductor")))
    run(*others)
    with with_keys(account("api"), KEY) as database:
        database.write(store_secrets)

    assert not [name for name in GRANTS if exposed(account(name))]
    schema = {"alembic_version", "schema_compatibility"}
    assert {table for table, _ in dump(account("metadata"))} == {*schema, "servers", "passwords"}
    seen = dump(account("console"))
    assert {table for table, _ in seen} == {*schema, "servers", "console_tokens"}
    assert {column for table, column in seen if table == "servers"} == {"id", "claim_id", "vm_state"}
    for name in ("placement", "scheduler"):
        seen = dump(account(name))
        assert ("servers", "id") in seen
        assert ("servers", "boot") not in seen
        assert not {table for table, _ in seen} & {
            "keypairs",
            "passwords",
            "console_tokens",
            "attachments",
            "volume_exports",
        }

    def complaint(kind, name):
        return Checked(kind, arguments(tmp_path, account(name), bus=False)).failures.get("database", "")

    assert complaint("metadata", "metadata") == complaint("console", "console") == ""
    assert "must have no privilege in aggregate" in complaint("console", "api")
    assert "must be able to write" in complaint("placement", "scheduler")
    assert "must be able to read" in complaint("console", "metadata")
