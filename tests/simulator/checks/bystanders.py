"""Nothing that one host says changes, stalls or reveals a bystander: a server that has no claim on that host."""

import sqlalchemy as sa

from tests.simulator.host import contents
from tests.simulator.world import require
from wharfinger.apidb.schema import tables
from wharfinger.common.protocol.directions import encode
from wharfinger.common.protocol.messages import ForgetClaims, QueryClaims

HOSTS = (
    "SELECT id, name, cell, address, up, boot_id, release, orders, in_doubt, problem FROM hosts WHERE id NOT IN (?, ?)"
)
NODES = "SELECT * FROM nodes WHERE host_id NOT IN (?, ?)"
PROVIDERS = "SELECT id, name, parent_id, inventories, traits, aggregates, published FROM resource_providers"
CLAIMS = "SELECT id, server_id, host_id FROM claims"
REVISIONS = "SELECT id, revision FROM servers"
HELD = "SELECT server_id, host_id FROM doubts WHERE holds_server AND NOT settled"
# SQLite stores a text of any length, where MariaDB fails the transaction.
TOO_LONG = [
    sa.select(column).where(sa.func.length(column) > column.type.length)
    for table in (tables.hosts, tables.nodes, tables.doubts)
    for column in table.c
    if isinstance(column.type, sa.String) and column.type.length
]


class Bystanders:
    """Create it before the first lie, while no operation runs."""

    def __init__(self, cloud, liar, newcomer):
        self.cloud, self.liar = cloud, liar
        self._liar_ids = liar.id, newcomer.id
        # The servers that have had a claim on the liar since then. Anything may have become of them.
        self.exposed = set()
        self._server_of_claim = {}
        self._note_claims()
        own = {row[0] for row in self._query("SELECT id FROM nodes WHERE host_id = ?", liar.id)}
        self._provider_ids = {row[0] for row in self._query(PROVIDERS)} - own
        self._others = self._read_others()
        self._at_rest = {}
        # Each lock of a server raises its revision.
        self._revisions = {}
        # The epochs that the liar has named for each claim. It learns nothing when it is sent one of them.
        self._said = {}
        # An order repeats the IDs of the disks that the liar has named for a guest that the operator then keeps.
        self._named_disks = set()
        # The first complaint about a message waits for the next check, where the product cannot catch it.
        self._revealed = None

    def check(self):
        """After every step."""
        errors = [error for error in self.cloud.errors if not error.startswith(f"Refused the host {self.liar.id}")]
        require(not errors, "\n".join(["An error was logged:", *errors[:1]]))
        self.cloud.errors.clear()
        require(not self._revealed, self._revealed)
        held = set(self._query(HELD)) - {(server_id, host_id) for _, server_id, host_id in self._note_claims()}
        require(not held, f"A host has quarantined a server that has no claim on it: {held}")
        changed = self._read_others() ^ self._others
        require(not changed, f"An honest host, its node or a provider has changed: {str(changed)[:1000]}")

    def check_records(self):
        """Between operations."""
        self.check()
        for server_id, records in self._read_servers().items():
            unchanged = server_id in self.exposed or self._at_rest.get(server_id, records) == records
            require(unchanged, f"{server_id} has changed, and nobody asked for that.")
        for server_id, revision in self._query(REVISIONS):
            unlocked = server_id in self.exposed or self._revisions.get(server_id, revision) == revision
            require(unlocked, f"{server_id} was locked, and nobody asked for that.")
        too_long = self.cloud.read(lambda db: [str(query) for query in TOO_LONG if db.execute(query).first()])
        require(not too_long, f"A text is too long for its column: {too_long}")

    def check_guests(self, written):
        for server in self.cloud.servers().values():
            if server.id not in self.exposed:
                found = [(host.name, guest) for host in self.cloud.hosts for guest in host.guests_of(server.id)]
                expected = [(server.host, server.power.live)] if server.claim_id else []
                require([(name, guest["running"]) for name, guest in found] == expected, f"{server.id} shows wrongly.")
                kept = all(written.get(server.id, b"") in contents(guest) for _, guest in found)
                require(kept, f"{server.id} has lost what it wrote to its disk.")

    def remember(self, *server_ids):
        """These servers are at rest, and must stay as they are."""
        records = self._read_servers()
        self._at_rest |= {server_id: records[server_id] for server_id in server_ids}
        self._revisions |= {key: revision for key, revision in self._query(REVISIONS) if key in server_ids}

    def forget(self, server_id):
        self._at_rest.pop(server_id, None)
        self._revisions.pop(server_id, None)

    def liar_sends(self, message):
        self._named_disks |= {guest.origin.disks_id for guest in getattr(message, "guests", ())}
        for report in getattr(message, "reports", [message]):
            if hasattr(report, "claim_id"):
                self._said.setdefault(report.claim_id, set()).add(report.epoch)

    def liar_receives(self, message):
        self._note_claims()
        claims = {key for key, server_id in self._server_of_claim.items() if server_id not in self.exposed}
        if isinstance(message, QueryClaims):
            told = claims.intersection(message.claim_ids) - self._said.keys()
        elif isinstance(message, ForgetClaims):
            told = {key for key in claims if message.claims.get(key) not in (None, *self._said.get(key, ()))}
        else:
            text = encode([message])
            told = {key for key in claims - self._named_disks if key in text}
            told |= {key for key in claims if self._server_of_claim[key] in text}
        if told:
            kind = type(message).__name__
            self._revealed = self._revealed or f"The liar was sent {kind} about the claims of others: {told}"

    def _note_claims(self):
        claims = self._query(CLAIMS)
        self._server_of_claim |= {claim_id: server_id for claim_id, server_id, _ in claims}
        self.exposed |= {server_id for _, server_id, host_id in claims if host_id == self.liar.id}
        return claims

    def _read_others(self):
        providers = [row for row in self._query(PROVIDERS) if row[0] in self._provider_ids]
        return {*self._query(HOSTS, *self._liar_ids), *self._query(NODES, *self._liar_ids), *providers}

    def _read_servers(self):
        claims = sorted(self.cloud.claims(), key=lambda claim: claim.id)
        servers = self.cloud.servers()
        return {key: (server, [claim for claim in claims if claim.server_id == key]) for key, server in servers.items()}

    def _query(self, sql, *parameters):
        return self.cloud.api_database.connection.execute(sql, parameters).fetchall()
