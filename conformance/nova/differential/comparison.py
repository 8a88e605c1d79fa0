"""Sends each request to both clouds, and reports where their replies differ."""

import random
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence

from conformance.nova.differential.allowed import row_for
from conformance.nova.differential.exchange import Difference, Reply, Request, differences
from conformance.nova.differential.side import Side
from conformance.nova.differential.subjects import Subject

# A difference in these affects no later request.
HARMLESS = ("instanceAction", "migrations", "servers_links", "aggregates.updated_at")
HOST_FIELD = re.compile(r"(host|hostId|hypervisor_hostname)$")


class Comparison:
    def __init__(self, nova: Side, ours: Side, *, verbose: bool = False) -> None:
        self._verbose = verbose
        self._sides = nova, ours
        self.outcomes: Counter[str] = Counter()
        self.failures = 0
        self._created_at = 0.0

    def run(self, subject: Subject, rng: random.Random, count: int) -> None:
        """The requests depend only on `rng`. A round ends early once the clouds no longer hold the same data."""
        left_in_round, request = 0, None
        for _ in range(count):
            if not left_in_round:
                self._begin_round(subject)
                left_in_round = subject.round_length
            request = subject.draw(rng, request)
            left_in_round = left_in_round - 1 if self._compare(request, subject.probes) else 0

    def _begin_round(self, subject: Subject) -> None:
        for side in self._sides:
            side.clear()
        for name, request in subject.setup.items():
            for reply in self._send(request, name if name.startswith("<") else ""):
                assert reply.ok, f"{request}: {reply}"

    def _send(self, request: Request, name: str = "") -> tuple[Reply, Reply]:
        creates_servers = (request.method, request.path) == ("POST", "/servers")
        if creates_servers:
            # Nova lists servers that were created in the same second in the order of their random IDs.
            time.sleep(max(0, self._created_at + 1 - time.monotonic()))
        nova = self._sides[0].send(request, name)
        if creates_servers and nova.ok:
            self._created_at = time.monotonic()
        return nova, self._sides[1].send(request, name)

    def _compare(self, request: Request, probes: Sequence[Request]) -> bool:
        """Returns whether the clouds still hold the same data."""
        nova, ours = self._send(request)
        found = differences(request, nova, ours)
        is_same = request.method == "GET" or (nova.ok == ours.ok and nova.status != 500)
        if request.method != "GET" and nova.ok and ours.ok and any(item.place.endswith(".name") for item in found):
            # The probes would only repeat this difference, in lists that are no longer in the same order.
            is_same = False
        elif request.method != "GET" and nova.ok and ours.ok:
            effects = [effect for probe in probes for effect in differences(request, *self._send(probe))]
            is_same = all(effect.place.startswith(HARMLESS) for effect in effects)
            if request.leaves_host_open:
                effects = [effect for effect in effects if not HOST_FIELD.search(effect.place)]
            found += [effect._replace(place=f"then {effect.place}") for effect in effects]
        rows = {row_for(difference) for difference in found}
        self.failures += None in rows
        if shown := [difference for difference in found if self._verbose or not row_for(difference)]:
            _report(shown)
        self.outcomes["accepted by both" if nova.ok and ours.ok else "refused by one or both"] += 1
        self.outcomes.update(f"with an allowed difference: {row}" for row in rows if row)
        return is_same and not (request.has_other_case and nova.ok)


def _report(found: list[Difference]) -> None:
    print(str(found[0].request).replace("x" * 250, "<250 x>"))
    for difference in found:
        print(f"    {difference.place}: {row_for(difference) or 'NOT ALLOWED'}")
        print(f"      Nova: {difference.nova!r:.300} {difference.nova_message:.200}")
        print(f"      ours: {difference.ours!r:.300} {difference.our_message:.200}")
    sys.stdout.flush()
