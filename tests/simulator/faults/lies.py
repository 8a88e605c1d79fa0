"""The hostile contents of a lying host's messages. Each message is well formed, and has the host's own ID."""

import functools
import uuid

from tests.simulator.users import FLAVORS
from wharfinger.common.consoles import GatewayAddress
from wharfinger.common.model import (
    LARGEST_AMOUNT,
    MAX_HARDWARE_RECORD_BYTES,
    HardwareRecord,
    HostDescription,
    Image,
    Inventory,
    Node,
    Offer,
    Power,
)
from wharfinger.common.node_ids import sole_node_id
from wharfinger.common.protocol import host_calls, host_limits, versioning
from wharfinger.common.protocol.messages import (
    Failure,
    GuestInfo,
    GuestInfoKind,
    Heartbeat,
    HeldClaims,
    HostSnapshot,
    Outcome,
    Ping,
    Report,
)
from wharfinger.common.protocol.operator_calls import Guests, ListedGuest, ListGuests, Origin
from wharfinger.placement.providers import load_providers

AMOUNTS = [0, 1, 2, 1000, LARGEST_AMOUNT]
RATIOS = [0.0, -1.0, 1e-300, 3e38, 1e308, -1e308]
DIGESTS = [0, 1, -1, 2**63, 2**64 - 1, -(2**63)]
TEXTS = ["", " ", "a\nb", "\0", "%s%n", "'; --", "\U0001f600" * 300, "-" * 9000 + "1", "9" * 400, "x" * 20_000]
TRAITS = ["COMPUTE_STATUS_DISABLED", "MISC_SHARES_VIA_AGGREGATE", "CUSTOM_GOLD", "NOT_A_TRAIT", "X" * 255]
CLASSES = ["VCPU", "MEMORY_MB", "DISK_GB"]


class Lies:
    """It knows all that the API database holds, and draws only from `random`."""

    def __init__(self, cloud, host, awaited, random):
        self.cloud, self.host, self.awaited, self.random = cloud, host, awaited, random
        self.invented = [self._new_id() for _ in range(3)]
        self.look()
        self._site = cloud.sites()[host.name]

    def look(self):
        cloud = self.cloud
        self._claims = sorted(cloud.claims(), key=lambda claim: claim.id)
        self._sites = list(cloud.sites().values())
        self._providers = sorted(cloud.read(load_providers).values(), key=lambda provider: provider.id)

    def message(self):
        return self._pick(self.report, self.report, self.snapshot, self.snapshot, self.held, self.heartbeat)()

    def reply(self, query):
        if isinstance(query, ListGuests) and self._chance(0.8):
            return Guests(tuple(self._some(functools.partial(self._listed_guest, query.server_id), 2)))
        gate = GatewayAddress(address=self.random.choice(self._sites).address, port=1, fingerprint="0" * 64)
        if getattr(query, "subject", None) is GuestInfoKind.GATE and self._chance(0.5):
            return GuestInfo(gate=gate)
        return self._pick(
            Ping(),
            Failure(self._text(), busy=self._chance(0.5)),
            GuestInfo(console=self._text(), gate=gate),
            host_calls.Uptime(self._text()),
            host_calls.CacheStatus(done=True),
            host_calls.GuestDescribed(),
        )

    def heartbeat(self):
        digests = {name: self._pick(*DIGESTS) for name in ("description_digest", "guests_digest")}
        return Heartbeat(host_id=self.host.id, **digests)

    def held(self):
        return HeldClaims(host_id=self.host.id, reports=tuple(self._some(self._inner_report, 6)))

    def snapshot(self):
        unknown = self._some(lambda: self._pick(self._server_id(), self._server_id() + " ", self._text()), 6)
        unknown += self._rarely([f"guest-{number}" for number in range(2 * host_limits.MAX_GUESTS)], [])
        description = HostDescription(
            name=self._rarely(self.random.choice(self._sites).host, self.host.name),
            address=self.random.choice(self._sites).address,
            boot_id=self._pick(self._site.boot_id, self.random.choice(self._sites).boot_id),
            release=self._rarely("0.1.0", versioning.release()),
            orders={"Spawn": self._pick(*AMOUNTS)},
            nodes=(
                self._node(self._site.node_id, self._rarely(self.awaited.name, self._site.node)),
                *self._some(self._other_node, 2),
            ),
            unknown_guests=tuple(unknown),
            unknown_guests_nodes={name: self._node_id() for name in unknown if self._chance(0.2)},
            problem=self._rarely(self._text()[:255], None),
            sees_hypervisor=self._chance(0.9),
            witness=self._rarely(self._text()[:32], None),
            stopping=self._chance(0.1),
        )
        reports, digest = tuple(self._some(self._inner_report, 6)), self._rarely(self._pick(*DIGESTS), None)
        return HostSnapshot(host_id=self.host.id, description=description, reports=reports, description_digest=digest)

    def first_snapshot(self, newcomer):
        """That of a host which lies from its first start. Just one of its values is not its own."""
        other = self.random.choice([site for site in self._sites if site.host_id != self.host.id])
        empty = [provider.id for provider in self._providers if not provider.inventories]
        thefts = [
            {"name": self.awaited.name, "whole": self._chance(0.5)},
            {"id": sole_node_id(self.awaited.id)},
            {"id": self.random.choice(empty)},
            {"connector": {"initiator": other.connector["initiator"]}},
            {"address": other.address},
        ]
        # Shared storage is an exception to the aim.
        if [site.storage_id for site in self._sites].count(other.storage_id) == 1:
            thefts.append({"storage_id": other.storage_id})
        own = {"id": sole_node_id(newcomer.id), "name": newcomer.name, "connector": {"initiator": "iqn.newcomer"}}
        fields = {**own, "address": "192.0.2.99", **self.random.choice(thefts)}
        address = fields.pop("address")
        node = Node(hypervisor_type="fake", inventory={}, **fields)
        description = HostDescription(name=newcomer.name, address=address, nodes=(node,))
        return HostSnapshot(host_id=newcomer.id, description=description, reports=())

    def report(self, host_id=None, offer_size=300_000):
        claim = self.random.choice(self._claims)
        hardware = HardwareRecord(driver="fake", version=9, data=b"x" * MAX_HARDWARE_RECORD_BYTES, machine_type="none")
        return Report(
            host_id=host_id or self.host.id,
            claim_id=self._rarely(self._new_id(), claim.id),
            server_id=self._rarely(self._server_id(), claim.server_id),
            epoch=self._pick(claim.order.epoch, min(claim.order.epoch + 1, LARGEST_AMOUNT), *AMOUNTS),
            serial=self._pick(min(claim.report.serial + 1, LARGEST_AMOUNT), *AMOUNTS),
            outcome=self._pick(*Outcome, Outcome.GONE),
            power=self._pick(*Power),
            error=self._text(),
            lost_power=self._chance(0.3),
            offer=self._rarely(Offer({"root": "x" * self._pick(1, offer_size)}), Offer()),
            hardware=self._rarely(hardware, None),
            node_id=self._pick(None, claim.node_id, self._node_id()),
            wiping=self._chance(0.2),
            request_id=self._rarely(self._text(), ""),
        )

    def _inner_report(self):
        """Only the host ID of the message itself is known to be true."""
        return self.report(self._rarely(self.random.choice(self._sites).host_id, None), offer_size=1000)

    def _other_node(self):
        node_id = self._node_id()
        name = self._pick(self.random.choice(self._providers).name, self.awaited.name, f"{self.host.name}.x", node_id)
        return self._node(node_id, name)

    def _node(self, node_id, name):
        other = self.random.choice(self._sites)
        classes = [*CLASSES, *self._some(lambda: self._pick("CUSTOM_GOLD", "IPV4_ADDRESS", "NOT_A_CLASS"), 1)]
        many = [f"CUSTOM_{number}" for number in range(self._pick(50, 1500))]
        return Node(
            id=node_id,
            name=name,
            name_may_vary=self._chance(0.2),
            hypervisor_type=self._rarely(self._pick("ironic", "?"), "fake"),
            hypervisor_version=self._pick(*AMOUNTS),
            inventory={name: self._inventory() for name in classes},
            traits=(*other.abilities, *self._some(lambda: self._pick(*TRAITS), 2), *self._rarely(many, ())),
            architecture=self._rarely(self._text(), "x86_64"),
            cpu_info=self._rarely(self._document(), {"features": self._text()}),
            storage_id=self._rarely(None, other.storage_id),
            resizes_a_copy=self._chance(0.5),
            whole=self._chance(0.2),
            binds_ports=self._rarely(True, False),
            connector=self._pick(self._rarely(self._document(), {}), other.connector),
        )

    def _inventory(self):
        if self._chance(0.6):
            return Inventory(total=LARGEST_AMOUNT, allocation_ratio=self._rarely(self._pick(*RATIOS), 1.0))
        amounts = {name: self._pick(*AMOUNTS) for name in ("total", "reserved", "min_unit", "max_unit", "step_size")}
        return Inventory(**amounts, allocation_ratio=self._rarely(self._pick(*RATIOS), 1.0))

    def _document(self):
        nested = functools.reduce(lambda inner, _: [inner], range(self._pick(3, 300)), -(2**63))
        return {"features": self._pick(nested, "x" * 70_000, None), "host": self.random.choice(self._sites).host}

    def _listed_guest(self, asked):
        claim, flavor = self.random.choice(self._claims), self._pick(*FLAVORS)
        names = dict.fromkeys(["name", "hostname", "project_id"], "x")
        node_id = self._rarely(claim.node_id, self._site.node_id)
        return ListedGuest(
            server_id=self._pick(asked or self._text(), claim.server_id),
            claim_id=self._pick(claim.id, self.invented[0], self.invented[0], None),
            node_id=self._pick(None, self._node_id()),
            power=self._pick(*Power),
            epoch=self._pick(1, 1000),
            origin=Origin(node_id=node_id, disks_id=claim.disks_id, flavor=flavor, image=Image(id="bad"), **names),
        )

    def _server_id(self):
        return self._rarely(self._pick(*self.invented), self.random.choice(self._claims).server_id)

    def _node_id(self):
        return self._pick(*self.invented, sole_node_id(self.awaited.id), *[self.random.choice(self._providers).id] * 4)

    def _text(self):
        return self._pick(*TEXTS)

    def _new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def _some(self, make, most):
        return [make() for _ in range(self.random.randint(0, most))]

    def _rarely(self, rare, usual):
        return rare if self._chance(0.1) else usual

    def _pick(self, *choices):
        return self.random.choice(choices)

    def _chance(self, share):
        return self.random.random() < share
