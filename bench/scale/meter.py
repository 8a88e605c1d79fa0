"""The time, CPU and memory that a phase takes."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass
class Phase:
    seconds: float = 0.0
    # By kind of process.
    cpu_seconds: dict[str, float] = field(default_factory=dict)
    # Of the largest process of the kind.
    peak_mib: dict[str, float] = field(default_factory=dict)


class Meter:
    def __init__(self, processes: Mapping[str, Sequence[psutil.Process]]) -> None:
        self._processes = processes
        self.phases: dict[str, Phase] = {}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[Phase]:
        phase = self.phases[name] = Phase()
        for members in self._processes.values():
            for process in members:
                _reset_peak(process)
        before, began = self._cpu(), time.monotonic()
        yield phase
        phase.seconds = time.monotonic() - began
        phase.cpu_seconds = {kind: round(used - before[kind], 2) for kind, used in self._cpu().items()}
        phase.peak_mib = {kind: max(map(_peak_mib, members)) for kind, members in self._processes.items()}
        used = ", ".join(f"{kind} {seconds:.1f}" for kind, seconds in phase.cpu_seconds.items())
        print(f"  {name}: {phase.seconds:.1f} s; CPU seconds: {used}", file=sys.stderr, flush=True)

    def _cpu(self) -> dict[str, float]:
        return {kind: sum(sum(one.cpu_times()[:2]) for one in members) for kind, members in self._processes.items()}


def _reset_peak(process: psutil.Process) -> None:
    # If the kernel refuses, the peak covers the whole life of the process.
    with contextlib.suppress(OSError):
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) / 1024, 1)
