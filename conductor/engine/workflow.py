"""Defines an operation as a set of steps.

A step does no I/O. It reads and changes its `StepContext`, and returns a wait, another step, or `End`. A wait stores
its next steps under the tags that they are registered with, so a step's function can be renamed freely. Operators see
the function's name in the operation's history. Any other change to what is stored needs an `upgrade`, which raises the
operation's version.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Fault
from wharfinger.apidb.servers.commands import Command
from wharfinger.conductor.engine import waits
from wharfinger.conductor.engine.step_context import StepContext

S = TypeVar("S", bound=msgspec.Struct)


@dataclass(frozen=True)
class End:
    """Ends the operation, as a failure if there is a fault."""

    fault: Fault | None = None


Then = waits.Wait | waits.Next | End
Step = Callable[[StepContext[S]], Then]
# An upgrade must replace `state` and `wait`, not modify them, or the change is not saved. `wait` is None if no step has
# run.
Upgrade = Callable[[Operation], None]


class Stateless(msgspec.Struct):
    pass


class Workflow(Generic[S]):
    """The steps that carry out a command, and the type of the data that is stored between them.

    That data begins as the command's fields, so its type is a subclass of the command that defines them.
    """

    def __init__(self, command: type[Command], data: type[S]) -> None:
        self.kind = command.kind
        self.data = data
        self.steps: dict[str, Step[S]] = {}
        self._upgrades: list[Upgrade] = []

    @property
    def first_step(self) -> str:
        return next(iter(self.steps))

    @property
    def version(self) -> int:
        """Must equal the version of its command, which new operations get."""
        return 1 + len(self._upgrades)

    def step(self, name: str) -> Callable[[Step[S]], waits.StepName]:
        """Register a step under its stored tag. The operation begins with the first step that is registered."""

        def register(function: Step[S]) -> waits.StepName:
            self.steps[name] = function
            return waits.StepName(name)

        return register

    def upgrade(self, function: Upgrade) -> Upgrade:
        """Register a function that converts `state` and `wait` from the previous version to the next."""
        self._upgrades.append(function)
        return function

    def bring_up_to_date(self, operation: Operation) -> None:
        for upgrade in self._upgrades[operation.version - 1 :]:
            upgrade(operation)
            operation.version += 1

    def for_command(self, command: type[Command], first_step: waits.StepName | None = None) -> "Workflow[S]":
        """Return a workflow with the same steps for another command, which may begin at a later step."""
        workflow = Workflow(command, self.data)
        first = first_step or self.first_step
        workflow.steps = {first: self.steps[first], **self.steps}
        workflow._upgrades = self._upgrades
        return workflow


# By the kind of operation.
Workflows = Mapping[str, Workflow[Any]]
