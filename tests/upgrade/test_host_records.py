"""What the release stored about a host becomes its record."""

import contextlib
import uuid

import pytest
import sqlalchemy as sa

from tests.upgrade.test_peers import fill
from wharfinger.apidb import all_tables
from wharfinger.apidb.hosts import differences, enrolments
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.model import HostDescription, Node
from wharfinger.common.protocol.messages import HostState
from wharfinger.conductor.cells import host_sync

STORAGE, CLONE = str(uuid.uuid4()), str(uuid.uuid4())
CONNECTOR = {"initiator": "iqn.kvm"}


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("mariadb", marks=[pytest.mark.real, pytest.mark.slow])])
def test_a_clone_of_a_host_that_awaits_its_upgrade_is_not_believed(request, tmp_path, kind):
    def fill_with_storage(connection):
        fill(connection)
        update = sa.text("UPDATE nodes SET storage_id = :storage, connector = :connector WHERE id = 'QEMU'")
        connection.execute(update, {"storage": STORAGE, "connector": '{"initiator": "iqn.kvm"}'})

    def describe(connection):
        host_sync.record_hosts(connection, [("c", state)], 0)
        return differences.load(connection, [CLONE]).get(CLONE)

    node = Node(id=CLONE, name="clone", hypervisor_type="QEMU", inventory={}, storage_id=STORAGE, connector=CONNECTOR)
    state = HostState(host_id=CLONE, revision=5, up=True, description=HostDescription(name="clone", nodes=(node,)))
    url = f"sqlite:///{tmp_path}/db" if kind == "sqlite" else request.getfixturevalue("mariadb").fresh_url()
    with contextlib.closing(Database(url)) as database:
        database.write(fill_with_storage)
        migrate.upgrade(database, all_tables.MIGRATIONS)
        enrolment = enrolments.Enrolment("clone", "c", host_id=CLONE, public_key="0" * 64)
        database.write(lambda db: enrolments.enrol(db, enrolment))
        found = database.write(describe).differences
        assert [item.reason for item in found] == ["it has the initiator of kvm; it has the storage of kvm"]
        assert list(database.read(differences.load_impairing)) == ["clone"]
        assert database.write(lambda db: differences.accept(db, CLONE, differences.code_of(found)))
        assert database.read(lambda db: host_sync.digest(db, "c")).hosts[CLONE].revision == 4
        assert database.write(describe) is None
