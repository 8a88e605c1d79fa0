"""The audit's cost grows as the cloud does, and no faster."""

import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.databases import KEY
from wharfinger.apidb import all_tables
from wharfinger.apidb.records.claim import Claim, LastOrder
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.schema import tables
from wharfinger.common.db.database import Database
from wharfinger.common.model import Flavor, Image, Power
from wharfinger.common.protocol.operator_calls import FindingKind, ListedGuest
from wharfinger.conductor.audit.auditor import Auditor
from wharfinger.conductor.audit.database_checks import check_snapshot
from wharfinger.conductor.audit.snapshot import load_snapshot
from wharfinger.placement import tables as placement
from wharfinger.placement.model import Provider

SERVERS_PER_HOST = 20
FLAVOR = Flavor(id="1", name="1", vcpus=1, memory_mb=512, root_gb=1)


def add_host(db, name):
    """Returns its ID and its guests."""
    host_id, node_id, resources = str(uuid.uuid4()), str(uuid.uuid4()), FLAVOR.resources()
    host = {"id": host_id, "name": name, "cell": "cell", "address": "", "revision": 1, "up": True, "boot_id": ""}
    db.execute(tables.hosts.insert(), host | {"updated_at": 0})
    node = {"hypervisor_type": "", "hypervisor_version": 0, "architecture": "", "cpu_info": {}, "present": True}
    db.execute(tables.nodes.insert(), node | {"id": node_id, "host_id": host_id, "name": name})
    used = {key: amount * SERVERS_PER_HOST for key, amount in resources.items()}
    placement.PROVIDERS.insert(db, [Provider(id=node_id, name=name, root_id=node_id, used=used)])

    ids = [str(uuid.uuid4()) for _ in range(SERVERS_PER_HOST)]
    facts = dict.fromkeys(["project_id", "user_id", "name", "hostname", "reservation_id", "flavor_id", "image_id"], "x")
    facts |= {"flavor": FLAVOR, "image": Image(id="x"), "created_at": 0, "updated_at": 0, "vm_state": VmState.ACTIVE}
    tables.SERVERS.insert(db, [Server(id=key, claim_id=key, host=name, **facts) for key in ids])
    own = ("id", "server_id", "operation_id", "holder_id", "disks_id")
    place = {
        "node_id": node_id,
        "host_id": host_id,
        "resources": {node_id: resources},
        "created_at": 0,
        "order": LastOrder(epoch=1),
    }
    tables.CLAIMS.insert(db, [Claim(**dict.fromkeys(own, key), **place) for key in ids])
    owner = {"project_id": "x", "user_id": "x", "generation": 1}
    db.execute(placement.consumers.insert(), [owner | {"id": key} for key in ids])
    held = [{"provider_id": node_id, "resource_class": key, "used": n, "claimed": n} for key, n in resources.items()]
    db.execute(placement.allocations.insert(), [row | {"consumer_id": key} for key in ids for row in held])
    return host_id, [ListedGuest(server_id=key, claim_id=key, power=Power.RUNNING, epoch=1) for key in ids]


def filled(hosts):
    """A database, and each host's guests."""

    def fill(db):
        for metadata in all_tables.METADATA:
            metadata.create_all(db)
        db.execute(tables.cells.insert(), {"name": "cell", "transport_url": "", "heard_at": 0})
        return dict(add_host(db, f"host{number}") for number in range(hosts))

    database = Database("sqlite://", keys=[KEY])
    return database, database.write(fill)


def audit_cost(servers):
    """In thousands of SQLite's instructions, which no other load on the machine changes. One guest is missing."""
    (database, guests), ticks = filled(servers // SERVERS_PER_HOST), []
    lost = [*guests.values()][-1].pop()
    database.read(lambda db: db.connection.driver_connection.set_progress_handler(lambda: ticks.append(1), 1000))
    auditor = Auditor(database, lambda hosts: {host.id: guests[host.id] for host in hosts}, lambda: 0, 60)
    began, pages = time.process_time(), [auditor.page(0)]
    while pages[-1].after is not None:
        pages.append(auditor.page(pages[-1].after))
    print(f"{servers} servers: {len(pages)} pages, {time.process_time() - began:.1f} s of CPU")
    database.close()
    found = [(finding.trouble, finding.server_id) for page in pages for finding in page.findings]
    assert found == [(FindingKind.MISSING_GUEST, lost.server_id)]
    assert sum(page.counts.get("claims", 0) for page in pages) == servers
    return len(ticks)


@pytest.mark.long
def test_the_cost_for_each_server_stays_the_same():
    assert audit_cost(4000) / 4000 < 1.1 * audit_cost(1000) / 1000


def test_allocations_are_read_only_where_they_differ_even_if_they_add_up():
    database, guests = filled(3)
    robbed, enriched, *_ = (guest.server_id for guest in next(iter(guests.values())))
    rows = placement.allocations
    for consumer_id, amount in ((robbed, 511), (enriched, 513)):
        change = rows.update().filter_by(consumer_id=consumer_id, resource_class="MEMORY_MB")
        database.write(lambda db, change=change, amount=amount: db.execute(change.values(used=amount, claimed=amount)))
    sheet = database.snapshot(lambda db: load_snapshot(db, list(guests), 0, 60))
    database.close()
    assert len(sheet.allocations) == 3 * SERVERS_PER_HOST
    found = {(finding.trouble, finding.server_id) for finding in check_snapshot(sheet)}
    assert found == {(FindingKind.MISSING_ALLOCATION, robbed), (FindingKind.LEAK, enriched)}


def test_a_page_ends_early_when_hosts_are_slow_and_the_next_goes_on_from_there():
    (database, guests), clock = filled(40), [0]

    def ask(hosts):
        clock[0] += 40 * bool(hosts)
        return {host.id: guests[host.id] for host in hosts}

    auditor = Auditor(database, ask, lambda: clock[0], 1000)
    first = auditor.page(0)
    assert [page.counts["hosts"] for page in (first, auditor.page(first.after))] == [32, 8]
    database.close()


def test_hosts_are_asked_while_the_records_of_those_before_them_are_read():
    (database, guests), all_asked = filled(70), threading.Event()
    first, *_, last = guests
    lost = {guests[first].pop().server_id, guests[last].pop().server_id}

    def ask(hosts):
        if hosts[-1].id == last:
            all_asked.set()
        return {host.id: guests[host.id] for host in hosts}

    with ThreadPoolExecutor(1) as reader:
        held_up = reader.submit(all_asked.wait, 30)
        page = Auditor(database, ask, lambda: 0, 60, reader.submit).page(0)
    database.close()
    assert held_up.result()
    assert {finding.server_id for finding in page.findings} == lost
    assert (page.counts["hosts"], page.counts["claims"], page.after) == (70, 70 * SERVERS_PER_HOST, 70)
