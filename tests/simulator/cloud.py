"""A whole cloud in a World."""

import functools
import logging

from tests.simulator.cinder import EXPORT_TIMEOUT, Cinder
from tests.simulator.faults.components import FaultyDatabase, FaultyDriver, FaultyJournal
from tests.simulator.fence_devices import FenceDevices
from tests.simulator.host import Host, is_live
from tests.simulator.neighbours import TICKET_KEY, Glance, ImageGateway, Neutron
from tests.simulator.world import Broker, Bus, Process, Violation
from wharfinger.apidb import all_tables
from wharfinger.apidb.hosts import cells, enrolments, nodes
from wharfinger.apidb.schema.tables import CLAIMS, MIGRATIONS, OPERATIONS, SERVERS
from wharfinger.cell import tables as cell_tables
from wharfinger.cell.manager import CellConductor
from wharfinger.clients.image_gateway import HeldTickets
from wharfinger.common.bus import interface as topics
from wharfinger.common.config import loading
from wharfinger.compute.agent import Agent
from wharfinger.conductor import options as conductor_options
from wharfinger.conductor.manager import Conductor
from wharfinger.drivers.base import DriverContext
from wharfinger.placement import compute_nodes
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders
from wharfinger.scheduler.daemon import DAEMON as SCHEDULER
from wharfinger.scheduler.heartbeat import HeartbeatSender
from wharfinger.scheduler.manager import Scheduler

DOWN_TIME = 10
CONFIG = f"""
[DEFAULT]
host = {{host}}
instances_path = {{storage}}
report_interval = 2
service_down_time = {DOWN_TIME}
max_concurrent_builds = 2
resume_guests_state_on_host_boot = true
{{options}}
[conductor]
outage_timeout = {{outage_timeout}}
export_timeout = {EXPORT_TIMEOUT}
[neutron]
timeout = 5
[glance]
timeout = 5
[recovery]
fake_hosts_path = {{folder}}
[fake]
path = {{folder}}/{{host}}
"""


class Cloud(logging.Handler):
    """As a log handler, it turns any error that the product logs and carries on from into a failure."""

    def __init__(
        self, world, folder, *, hosts=4, cells=2, replicas=2, vcpus=50, shared=False, outage_timeout=300, **options
    ):
        """`options` are those of [DEFAULT], but for `control_config`, which is text for the conductor's file."""
        super().__init__(logging.ERROR)
        self.world, self.folder = world, folder
        self.control_config = options.pop("control_config", "")
        # Whether each host has its own address. Otherwise all are on one machine, and may share any value.
        self.apart = options.pop("apart", False)
        self.outage_timeout, self.options = outage_timeout, options
        self.broker, self.neutron, self.glance = Broker(world), Neutron(world), Glance(world)
        self.cinder = Cinder(world)
        self.api_database = FaultyDatabase(world, all_tables.METADATA, is_api_database=True)
        self.cell_databases = {f"cell{n + 1}": FaultyDatabase(world, [cell_tables.metadata]) for n in range(cells)}
        cell_of = {f"host{n + 1}": f"cell{n % cells + 1}" for n in range(hosts)}
        # `shared` is true for all hosts, or names those that use their cell's common storage.
        sharing = cell_of if shared is True else shared or ()
        self.hosts = [Host(world, folder, name, cell, vcpus, name in sharing) for name, cell in cell_of.items()]
        self.fence_devices = FenceDevices(self)
        self.processes = {}
        self.errors = []
        # What no clean-up can be blamed for: guests of hosts that were wiped, and disks of hosts that were removed.
        self.wiped_claims = set()
        self.abandoned_disks = set()
        self._start(replicas)

    def __enter__(self):
        logging.getLogger("wharfinger").addHandler(self)
        return self

    def __exit__(self, *failure):
        logging.getLogger("wharfinger").removeHandler(self)
        for process in self.processes.values():
            process.kill("at the end")
        for database in (self.api_database, *self.cell_databases.values()):
            database.real.close()

    def emit(self, record):
        self.errors.append(self.format(record))

    def read(self, work):
        return self.api_database.real.read(work)

    def write(self, work):
        self.world.changed = True
        return self.api_database.real.write(work)

    def server(self, server_id):
        return self.read(lambda db: SERVERS.having(db, "id", [server_id]))[0]

    def servers(self):
        return {server.id: server for server in self.read(lambda db: SERVERS.read(db, SERVERS.select))}

    def claims(self):
        return self.read(lambda db: CLAIMS.read(db, CLAIMS.select))

    def operations(self):
        return self.read(lambda db: OPERATIONS.read(db, OPERATIONS.select.order_by("number")))

    def migrations(self):
        return self.read(lambda db: MIGRATIONS.read(db, MIGRATIONS.select.order_by("number")))

    def sites(self):
        return {site.host: site for site in self.read(nodes.load_sites).values()}

    def host(self, name):
        return next(host for host in self.hosts if host.name == name)

    def set_peers(self, are_peers):
        self.world.log(f"the cells are {'' if are_peers else 'not '}peers")
        self.write(lambda db: cells.set_peer_group(db, list(self.cell_databases), "all" if are_peers else None))

    def enrol(self, host, **changes):
        def work(db):
            credentials = {"cell": host.cell, "host_id": host.id, "public_key": host.signer.public_key}
            enrolments.enrol(db, enrolments.find(db, host.name)._replace(**credentials | changes))

        self.api_database.real.write(work)

    def shares_storage(self, name):
        """Whether a host that the operator has not removed can reach this one's disks."""
        host = self.host(name)
        known = {site.host for site in self.sites().values() if not site.removed}
        return any(other.storage == host.storage and other.name in known for other in self.hosts if other is not host)

    def add_segment(self, *host_names, in_placement=True):
        """Add a segment to the routed network. Neutron makes a provider for it, in one aggregate with its hosts."""
        segment_id, aggregate_id = self.world.new_id(), self.world.new_id()
        node_ids = [site.node_id for site in self.sites().values() if site.host in host_names]

        def report(db):
            providers = LockedProviders(db)
            providers.lock([segment_id])
            providers.create(Provider(id=segment_id, name=segment_id, root_id=segment_id))
            providers.revise(segment_id, aggregates=(aggregate_id,))
            providers.write()
            compute_nodes.change_aggregates(db, node_ids, join=[aggregate_id], leave=[])

        self.neutron.segments[segment_id] = set(host_names)
        if in_placement:
            self.write(report)
        return segment_id

    def make_ports_wait_for_guests(self):
        """As with a real agent, a port then works only while a guest on its host has it plugged."""

        def is_plugged(port):
            guests = self.host(port.host).guests_of(port.device_id)
            return any(is_live(guest) and port.id in guest["ports"] for guest in guests)

        self.neutron.is_plugged = is_plugged

    def reach(self, name):
        return self.sites()[name].reach(self.world.database_now, DOWN_TIME)

    def power_off(self, host, *, wipe=False):
        self.world.log(f"{host.name} is powered off{' and wiped' * wipe}")
        self.processes[host.name].kill("with its host")
        host.switch("off", True)
        if wipe:
            host.wipe()

    def wipe_cell_database(self, cell):
        tables = cell_tables.metadata.sorted_tables
        self.cell_databases[cell].real.write(lambda db: [db.execute(table.delete()) for table in tables])

    def until(self, condition, seconds=120):
        for _ in range(seconds * 4):
            if condition():
                return
            self.world.run(0.25)
        raise Violation(f"It did not happen in {seconds} s.")

    def _start(self, replicas):
        conf = self._conf("control", self.folder)
        builders = {}
        for number in range(1, replicas + 1):
            builders[f"conductor{number}"] = functools.partial(self._conductor, conf)
            builders[f"scheduler{number}"] = functools.partial(self._scheduler, conf)
            builders |= {f"{cell}-{number}": functools.partial(self._cell, conf, cell) for cell in self.cell_databases}
        for host in self.hosts:
            builders[host.name] = functools.partial(self._agent, self._conf(host.name, host.storage), host)
        self._add_cells()
        for host in self.hosts:
            self.broker.signers[host.name] = host.signer
            self.enrol(host)
        self.processes = {name: Process(self.world, name, build) for name, build in builders.items()}

    def _add_cells(self):
        for cell in self.cell_databases:
            self.api_database.real.write(functools.partial(cells.add_cell, name=cell, transport_url=cell))

    def _conf(self, host, storage):
        def register(conf):
            for part in (conductor_options, SCHEDULER) if host == "control" else (FaultyDriver,):
                part.register(conf)

        path = self.folder / f"{host}.conf"
        options = "\n".join(f"{name} = {value}" for name, value in self.options.items())
        if host == "control":
            options += f"\nvif_plugging_timeout = {self.outage_timeout}\n{self.control_config}"
            options += f"\n[image_gateway]\nurl = http://images.example.org\nticket_keys = {TICKET_KEY}"
        elif self.apart:
            options += f"\nmy_ip = 192.0.2.{host.removeprefix('host')}"
        places = {"host": host, "folder": self.folder, "storage": storage}
        path.write_text(CONFIG.format(**places, outage_timeout=self.outage_timeout, options=options))
        return loading.load("simulator", ["--config-file", str(path)], register)

    def _conductor(self, conf, life):
        life.follow_clock(self.api_database)
        open_bus = functools.partial(Bus, self.broker, life)
        reach = open_bus("top"), open_bus, self.api_database, self.neutron, self.glance, self.cinder
        return Conductor(conductor_options.load_settings(conf), life, *reach, fence_devices=self.fence_devices)

    def _scheduler(self, conf, life):
        life.follow_clock(self.api_database)
        scheduler = Scheduler(conf, self.api_database, life.now)
        bus = Bus(self.broker, life, "top")
        bus.listen(topics.SCHEDULER, answer=scheduler.answer)
        return HeartbeatSender(conf, life, bus)

    def _cell(self, conf, cell, life):
        life.follow_clock(self.cell_databases[cell])
        return CellConductor(conf, life, Bus(self.broker, life, cell), self.cell_databases[cell])

    def _agent(self, conf, host, life):
        images = ImageGateway(self.glance, host.id, tickets := HeldTickets())
        driver = FaultyDriver(self.world, DriverContext(conf=conf, host_id=host.id, images=images))
        journal = FaultyJournal(self.world, host.path / "journal.sqlite")
        life.closers.append(journal.close)
        return Agent(conf, life, Bus(self.broker, life, host.cell), host.id, driver, journal, tickets=tickets)
