"""Send the same random requests to the real Nova and to Wharfinger, both with fake drivers.

The exit status is 1 if a reply differs in a way that allowed.py does not list.
"""

import argparse
import contextlib
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from bench.arguments import positive
from bench.peer import cloud as peer
from bench.peer.config import CLOUD_NAME
from bench.peer.stubs import IMAGE
from conformance.nova.differential.allowed import row_for
from conformance.nova.differential.exchange import Difference, Request, differences
from conformance.nova.differential.side import HOSTS, Side
from conformance.nova.differential.subjects import SUBJECTS, Subject
from harness import Cloud, User
from harness.cloud import NO_QUOTAS

# The peer's settings, where our defaults are not the same.
CONFIG = f"[DEFAULT]\nallow_resize_to_same_host = false\n[api]\nmax_changes = 0\n{NO_QUOTAS}"
ROUND_LENGTH = 50


class Comparison:
    def __init__(self, nova: Side, ours: Side) -> None:
        self._sides = nova, ours
        self.outcomes: Counter[str] = Counter()
        self.failures = 0

    def run(self, subject: Subject, rng: random.Random, count: int) -> None:
        """The requests depend only on `rng`. A round ends early once the clouds no longer hold the same data."""
        left_in_round = 0
        for _ in range(count):
            if not left_in_round:
                self._begin_round(subject)
                left_in_round = ROUND_LENGTH
            left_in_round = left_in_round - 1 if self._compare(subject.draw(rng), subject.probe) else 0

    def _begin_round(self, subject: Subject) -> None:
        for side in self._sides:
            side.clear()
            for name, request in subject.setup.items():
                reply = side.send(request, name if name.startswith("<") else "")
                assert reply.ok, f"{request}: {reply}"

    def _compare(self, request: Request, probe: Request | None) -> bool:
        """Returns whether the clouds still hold the same data."""
        nova, ours = (side.send(request) for side in self._sides)
        found = differences(request, nova, ours)
        is_same = request.method == "GET" or (nova.ok == ours.ok and nova.status != 500)
        if probe and request.method != "GET" and nova.ok and ours.ok:
            effects = differences(request, *(side.send(probe) for side in self._sides))
            found += [effect._replace(place=f"then {effect.place}") for effect in effects]
            is_same = all("_links" in effect.place for effect in effects)
        rows = {row_for(difference) for difference in found}
        if None in rows:
            self.failures += 1
            _report([difference for difference in found if not row_for(difference)])
        self.outcomes["accepted by both" if nova.ok and ours.ok else "refused by one or both"] += 1
        self.outcomes.update(f"with an allowed difference: {row}" for row in rows if row)
        return is_same and not (request.has_other_case and nova.ok)


def _report(found: list[Difference]) -> None:
    print(str(found[0].request).replace("x" * 250, "<250 x>"))
    for _, place, nova, ours, nova_message, our_message in found:
        print(
            f"    {place}\n      Nova: {nova!r:.300} {nova_message:.200}\n      ours: {ours!r:.300} {our_message:.200}"
        )
    sys.stdout.flush()


def _side(operator: User, image_id: str) -> Side:
    side = Side(operator)
    side.keep("<image>", image_id)
    side.keep("<service>", operator.compute.read(f"/os-services?host={HOSTS[0]}")["services"][0]["id"])
    return side


def _nova(folder: Path) -> Side:
    auth = yaml.safe_load((folder / "clouds.yaml").read_text())["clouds"][CLOUD_NAME]["auth"]
    return _side(User(auth["auth_url"], auth["username"], auth["password"], auth["project_name"]), str(IMAGE["id"]))


def _wharfinger(cloud: Cloud) -> Side:
    """Like the peer, it gets one image and no network."""
    cloud.admin.network.delete(f"/v2.0/networks/{cloud.admin.network_id}", expect=204)
    return _side(cloud.admin, cloud.admin.image_id)


def main() -> None:
    parser = argparse.ArgumentParser("tools/nova-differential", description=__doc__)
    parser.add_argument("subjects", nargs="*", help=f"some of {', '.join(SUBJECTS)} (default: all)")
    parser.add_argument("--seed", type=int, default=1, help="(default: %(default)s)")
    parser.add_argument("--requests", type=positive, default=100, help="for each subject (default: %(default)s)")
    parser.add_argument("--peer", type=Path, help="the folder of a running `python -m bench peer`, which is emptied")
    options = parser.parse_args()
    if unknown := set(options.subjects) - SUBJECTS.keys():
        parser.error(f"there is no subject {min(unknown)}")
    with contextlib.ExitStack() as stack:
        nova = _nova(options.peer or stack.enter_context(peer.running(len(HOSTS))).folder)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cloud")
        cloud = stack.enter_context(Cloud(folder, "--hosts", len(HOSTS), config=CONFIG))
        comparison = Comparison(nova, _wharfinger(cloud))
        for name in options.subjects or SUBJECTS:
            print(f"{name}, seed {options.seed}", flush=True)
            comparison.run(SUBJECTS[name], random.Random(f"{name} {options.seed}"), options.requests)
    for outcome, count in sorted(comparison.outcomes.items()):
        print(f"{count:6} {outcome}")
    print(f"{comparison.failures:6} with a difference that is not allowed")
    sys.exit(bool(comparison.failures))


if __name__ == "__main__":
    main()
