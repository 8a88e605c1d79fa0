"""The half of the promise that holds after every step, checked against what the fake hosts really hold."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulator.faults.child_providers import FAST, FAST_SLOTS, SLOT
from tests.simulator.host import is_live
from tests.simulator.world import require
from wharfinger.apidb.schema.tables import OPERATIONS

UNKNOWN_GUEST = "00000000-0000-4000-8000-000000000000"
# Plain SQL, since this runs after every commit.
CLAIMS = "SELECT id, server_id, operation_id, host_id, node_id, holder_id, resources, releasing FROM claims"
ALLOCATIONS = "SELECT consumer_id, provider_id, resource_class, used FROM allocations"
CHILD = """SELECT root_id, inventories, traits, (SELECT TOTAL(used) FROM allocations WHERE provider_id = child.id)
FROM resource_providers AS child WHERE id = ?"""
EVACUATED_FROM = "SELECT source_host FROM migrations WHERE id = ? AND type = 'evacuation'"
MOVED_FROM = "SELECT source_host FROM migrations WHERE id = ?"
ARE_PEERS = "SELECT 1 FROM cells AS one JOIN cells AS other USING (peer_group) WHERE one.name = ? AND other.name = ?"
DISCARDS = "SELECT 1 FROM departures JOIN drains ON drains.id = drain_id WHERE operation_id = ? AND discards_disks"


class Claim(NamedTuple):
    id: str
    server_id: str
    operation_id: str
    host_id: str
    node_id: str
    holder_id: str
    resources: str
    releasing: bool


class Invariants:
    def __init__(self, cloud, users):
        self.cloud, self.users = cloud, users
        self._hosts = {host.name: host for host in cloud.hosts}
        self._rows = [], []
        self._claims = {}
        # What each server and its migrations hold, by server and host.
        self._held = {}
        self._guests = defaultdict(dict)

    def check(self):
        cloud = self.cloud
        require(not cloud.errors, "\n".join(["An error was logged:", *cloud.errors[:1]]))
        rows = self._query(CLAIMS), self._query(ALLOCATIONS)
        changed = set()
        if rows != self._rows:
            changed = self._check_allocations(*rows)
            self._rows = rows
        for name, server_id in cloud.world.touched:
            if name:
                self._guests[server_id][name] = self._hosts[name].guests_of(server_id)
            changed.add(server_id)
        cloud.world.touched.clear()
        for server_id in sorted(changed):
            self._check_guests(server_id)
        require(self.users.brought_ports <= cloud.neutron.ports.keys(), "A port that a user brought was deleted.")
        require(self.users.precious_volumes <= cloud.cinder.sizes.keys(), "A volume that a user brought was deleted.")

    def take_as_given(self):
        """For a cloud that does not begin empty: its claims were not taken just now."""
        self._claims = {row[0]: Claim(*row) for row in self._query(CLAIMS)}
        for host in self.cloud.hosts:
            for server_id in host.guests():
                self.cloud.world.touch(host.name, server_id)

    def _query(self, sql, *parameters):
        return self.cloud.api_database.connection.execute(sql, parameters).fetchall()

    def _check_allocations(self, claim_rows, allocation_rows):
        """Returns the servers whose holdings have changed."""
        claims = {row[0]: Claim(*row) for row in claim_rows}
        places, largest = {}, defaultdict(Counter)
        for claim in claims.values():
            for provider_id, share in json.loads(claim.resources).items():
                places[claim.holder_id, provider_id] = claim.server_id, claim.host_id
                largest[claim.server_id, provider_id] |= Counter(share)
                if provider_id != claim.node_id:
                    self._check_child(claim, provider_id, share)
        allocated, held, used = defaultdict(Counter), defaultdict(Counter), defaultdict(Counter)
        for consumer_id, provider_id, name, amount in allocation_rows:
            require((consumer_id, provider_id) in places, f"{consumer_id} has an allocation and no claim.")
            server_id, host_id = places[consumer_id, provider_id]
            allocated[server_id, provider_id][name] += amount
            held[server_id, host_id][name] += amount
            if name != SLOT:
                used[host_id][name] += amount
        require(allocated == largest, "Allocations and claims differ.")
        for host in self.cloud.hosts:
            require(used[host.id] <= Counter(host.inventory), f"{host.name} is overfull.")
        for claim_id in claims.keys() - self._claims.keys():
            self._check_new(claims[claim_id], claims)
        changed = {claim.server_id for claim in set(claims.values()) ^ set(self._claims.values())}
        self._claims, self._held = claims, held
        return changed

    def _check_child(self, claim, child_id, share):
        found = self._query(CHILD, child_id)
        require(found, f"{claim.server_id} has a claim on a provider that is gone.")
        ((root_id, inventories, traits, used),) = found
        require(root_id == claim.node_id, f"{claim.server_id} has a claim on a child of another node.")
        require(used <= json.loads(inventories)[SLOT]["total"], f"The provider {child_id} is overfull.")
        require(share[SLOT] != FAST_SLOTS or FAST in traits, f"{claim.server_id} has a child without its trait.")

    def _check_new(self, claim, claims):
        ((name, closed),) = self._query(
            "SELECT name, disabled OR forced_down OR problem NOT NULL FROM hosts WHERE id = ?", claim.host_id
        )
        require(not closed, f"{name} took a claim while it was closed.")
        self._check_evacuation(claim, name)
        self._check_cell(claim, name)
        ((group_id,),) = self._query("SELECT group_id FROM servers WHERE id = ?", claim.server_id)
        if not (group := self.users.groups.get(group_id)):
            return
        members = {row[0] for row in self._query("SELECT id FROM servers WHERE group_id = ?", group_id)}
        seats = [other for other in claims.values() if other.server_id in members and not other.releasing]
        others = [other for other in seats if other.server_id != claim.server_id]
        if group["policy"] == "anti-affinity":
            beside = {other.server_id for other in others if other.host_id == claim.host_id}
            require(len(beside) < (group["max_per_host"] or 1), f"{name} breaks a group's anti-affinity.")
        elif group["policy"] == "affinity":
            allowed = {claim.host_id}
            moves = self.cloud.read(lambda db: OPERATIONS.having(db, "id", [claim.operation_id]))
            # The rest of the group is to follow an evacuation, or a move of a drain.
            if any(move.kind == "evacuate" or move.state.get("party") is not None for move in moves):
                allowed |= {own.host_id for own in seats if own.server_id == claim.server_id}
            allowed |= {move.state.get("evacuated_host_id") for move in moves}
            require({other.host_id for other in others} <= allowed, f"{name} breaks a group's affinity.")

    def _check_cell(self, claim, destination):
        for (source,) in self._query(MOVED_FROM, claim.operation_id):
            ends = self._hosts[source].cell, self._hosts[destination].cell
            if ends[0] != ends[1]:
                (move,) = self.cloud.read(lambda db: OPERATIONS.having(db, "id", [claim.operation_id]))
                scope, are_peers = move.state.get("cell_scope"), bool(self._query(ARE_PEERS, *ends))
                allowed = scope == "any" or (scope == "peers" and are_peers)
                require(allowed, f"{claim.server_id} goes to a cell that its move may not use.")
                self.cloud.world.counts[f"moves between cells that are {'' if are_peers else 'not '}peers"] += 1

    def _check_evacuation(self, claim, destination):
        for (source,) in self._query(EVACUATED_FROM, claim.operation_id):
            server, discards = self.cloud.server(claim.server_id), self._query(DISCARDS, claim.operation_id)
            if self.cloud.shares_storage(source) and not (server.image.on_volume or discards):
                keeps = self._hosts[source].storage == self._hosts[destination].storage
                require(keeps, f"The evacuation of {server.id} leaves disks that it could keep.")

    def _check_guests(self, server_id):
        if server_id == UNKNOWN_GUEST:
            require(all(self._guests[UNKNOWN_GUEST].values()), "A guest that nobody knows was destroyed.")
            return
        live = 0
        for name, guests in self._guests[server_id].items():
            host = self._hosts[name]
            held = self._held.get((server_id, host.id), Counter())
            for guest in guests:
                live += is_live(guest)
                covered = held["VCPU"] >= guest["vcpus"] and held["MEMORY_MB"] >= guest["memory_mb"]
                if not (covered and guest["claim_id"] in self._claims):
                    removed = not self._query("SELECT 1 FROM hosts WHERE id = ? AND NOT removed", host.id)
                    require(removed, f"No claim covers the guest {server_id} on {name}.")
                for volume_id, link_id in guest.get("exports", {}).items() if is_live(guest) else ():
                    exported = self.cloud.cinder.is_mapped(volume_id, name, link_id)
                    require(exported, f"The guest {server_id} on {name} runs with a volume that its host has lost.")
        require(live <= 1, f"Two guests of {server_id} are running.")
