"""Fills the cloud in SQL, with copies of the rows of one booted server, the template. The audit later checks them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from bench.scale.hosts import NAME_PREFIX
from bench.scale.ids import derived_in_sql
from wharfinger.apidb.schema import tables
from wharfinger.cell import tables as cell_tables
from wharfinger.common.protocol.messages import Report
from wharfinger.placement import compute_nodes
from wharfinger.placement import tables as placement

SERVERS_PER_PROJECT = 1000


@dataclass(frozen=True)
class Seeding:
    """The connection is to the API database, by an account that may write the cells' too."""

    connection: sa.Connection
    template_id: str
    cells: Sequence[str]

    def template_report(self) -> Report | None:
        """The host's last report about the template, or None until its cell has recorded one."""
        query = sa.select(cell_tables.guests.c.report)
        places = ({"schema_translate_map": {None: cell}} for cell in self.cells)
        return next(filter(None, (self.connection.scalar(query, execution_options=place) for place in places)), None)

    def copy(self, per_host: int) -> None:
        """Create the copies. The template's project gets an equal share, spread evenly through the servers table."""
        (server,) = tables.SERVERS.having(self.connection, "id", [self.template_id])
        run = self.connection.exec_driver_sql
        run("SET foreign_key_checks = 0")
        self._create_slots(per_host, server.project_id)
        template, owner = f"'{self.template_id}'", {"project_id": "s.project_id"}
        names = dict.fromkeys(("name", "hostname"), "CONCAT('seeded', s.number)")
        place = {"claim_id": "s.claim_id", "host": "s.host", "node": "s.host"}
        self._copy(tables.servers, f"m.id = {template}", {"id": "s.server_id", **owner, **names, **place})
        ids = {"id": "s.operation_id", "server_id": "s.server_id"}
        self._copy(tables.operations, f"m.server_id = {template}", ids | owner)
        ids = {name: f"s.{name}" for name in ("server_id", "operation_id", "node_id", "host_id")}
        ids |= {"id": "s.claim_id", "disks_id": "s.claim_id", "holder_id": "s.server_id"}
        ids["resources"] = "REPLACE(m.resources, m.node_id, s.node_id)"
        self._copy(tables.claims, f"m.server_id = {template}", ids, order="s.claim_id")
        self._copy(placement.consumers, f"m.id = {template}", {"id": "s.server_id", **owner}, order="s.server_id")
        ids = {"consumer_id": "s.server_id", "provider_id": "s.node_id"}
        self._copy(placement.allocations, f"m.consumer_id = {template}", ids, order="s.server_id")
        self._copy_guests()
        run("DROP TEMPORARY TABLE slots")
        run("SET foreign_key_checks = 1")

    def count_usage(self, per_host: int) -> None:
        """Update the providers' usage. Call this last, because it takes locks that the conductor needs."""
        connection, providers = self.connection, placement.providers
        (claim,) = tables.CLAIMS.having(connection, "server_id", [self.template_id])
        simulated = providers.c.name.startswith(NAME_PREFIX)
        compute_nodes.touch(connection, connection.scalars(sa.select(providers.c.id).where(simulated)).all())
        for count, which in ((per_host, simulated), (per_host + 1, providers.c.id == claim.node_id)):
            used = {name: amount * count for name, amount in claim.totals.items()}
            connection.execute(providers.update().where(which).values(used=used))

    def analyse(self) -> None:
        """Update the tables' statistics, as a database that had grown gradually would have done."""
        names = [
            "servers",
            "operations",
            "claims",
            "consumers",
            "allocations",
            *(f"{cell}.guests" for cell in self.cells),
        ]
        self.connection.exec_driver_sql(f"ANALYZE TABLE {', '.join(names)}").all()

    def _create_slots(self, per_host: int, project_id: str) -> None:
        simulated = sa.select(sa.func.count()).where(tables.hosts.c.name.startswith(NAME_PREFIX))
        projects = max(self.connection.execute(simulated).scalar_one() * per_host // SERVERS_PER_PROJECT, 1)
        kinds = ("server", "claim", "operation")
        ids = ", ".join(f"{derived_in_sql(repr(kind), 'host_id', 'slot')} AS {kind}_id" for kind in kinds)
        self.connection.exec_driver_sql(f"""
            CREATE TEMPORARY TABLE slots ENGINE = Aria
            SELECT numbered.*, {ids},
                IF(MOD(number, {projects}), MD5(MOD(number, {projects})), '{project_id}') AS project_id
            FROM (
                SELECT ROW_NUMBER() OVER (ORDER BY seq, hosts.number) AS number, seq AS slot,
                    hosts.id AS host_id, hosts.name AS host, cell, nodes.id AS node_id
                FROM hosts JOIN nodes ON nodes.host_id = hosts.id JOIN seq_0_to_{per_host - 1}
                WHERE LOCATE('{NAME_PREFIX}', hosts.name) = 1
            ) AS numbered
        """)

    def _copy(self, table: sa.Table, template: str, changes: Mapping[str, str], order: str = "s.number") -> None:
        names = [column.name for column in table.c if column is not table.autoincrement_column]
        self.connection.exec_driver_sql(f"""
            INSERT INTO {table.name} ({", ".join(f"`{name}`" for name in names)})
            SELECT {", ".join(changes.get(name, f"m.`{name}`") for name in names)}
            FROM slots AS s JOIN {table.name} AS m WHERE {template} ORDER BY {order}
        """)

    def _copy_guests(self) -> None:
        template = self.template_report()
        text = cell_tables.guests.c.report.type.bind_processor(self.connection.dialect)
        assert template
        assert text
        report = "%s"
        for name in ("host_id", "node_id", "server_id", "claim_id"):
            report = f"REPLACE({report}, '{getattr(template, name)}', {name})"
        for cell in self.cells:
            statement = f"""
                INSERT INTO {cell}.guests (id, host_id, mark, report)
                SELECT CONCAT(host_id, ':', claim_id), host_id, CRC32(CONCAT(claim_id, ':{template.serial}')), {report}
                FROM slots WHERE cell = '{cell}' ORDER BY 1
            """
            self.connection.exec_driver_sql(statement, (text(template),))
