"""The shape of an operation.

An operation is a set of steps. A step is a pure function: it reads and changes its Job, and returns a wait that names
what follows, another step, or the end. A step is stored under the name that it is registered with, so its function can
be renamed freely. Any other change to what is stored needs an `upgrade`, which raises the operation's version.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from wharfinger.apidb.schema.records import Fault, Operation
from wharfinger.conductor.engine import waits
from wharfinger.conductor.engine.step_context import StepContext

S = TypeVar("S", bound=msgspec.Struct)


@dataclass(frozen=True)
class End:
    fault: Fault | None = None


Then = waits.Wait | waits.Next | End
Step = Callable[[StepContext[S]], Then]
# It replaces those dictionaries, so that the change is seen. `wait` is None if no step has run.
Upgrade = Callable[[Operation], None]


class Stateless(msgspec.Struct):
    pass


class Workflow(Generic[S]):
    def __init__(self, kind: str, state: type[S]) -> None:
        self.kind = kind
        self.state = state
        self.steps: dict[str, Step[S]] = {}
        self._upgrades: list[Upgrade] = []

    @property
    def first_step(self) -> str:
        return next(iter(self.steps))

    @property
    def version(self) -> int:
        """`apidb.kinds` gives a new operation the same."""
        return 1 + len(self._upgrades)

    def step(self, name: str) -> Callable[[Step[S]], waits.StepName]:
        """Register a step. The operation begins with the first."""

        def register(function: Step[S]) -> waits.StepName:
            self.steps[name] = function
            return waits.StepName(name)

        return register

    def upgrade(self, function: Upgrade) -> Upgrade:
        """Register what rewrites the `state` and `wait` of the last version as the next one stores them."""
        self._upgrades.append(function)
        return function

    def bring_up_to_date(self, operation: Operation) -> None:
        for upgrade in self._upgrades[operation.version - 1 :]:
            upgrade(operation)
            operation.version += 1

    def under(self, kind: str, first_step: waits.StepName | None = None) -> "Workflow[S]":
        """The same steps as another kind of operation, which may join them further on."""
        twin = Workflow(kind, self.state)
        first = first_step or self.first_step
        twin.steps = {first: self.steps[first], **self.steps}
        twin._upgrades = self._upgrades
        return twin


# By the kind of operation.
Workflows = Mapping[str, Workflow[Any]]
