"""Runs qemu-img with memory and CPU limits, because it parses files that tenants wrote.

The limit is on CPU time, not wall time, since a copy on slow storage may legitimately take hours.
"""

from pathlib import Path

from wharfinger.drivers import programs

PROGRAMS = ("prlimit", "qemu-img")
MEMORY_BYTES = 2 * 2**30
CPU_SECONDS = 30
# For a copy: over ten times what the slowest kind of compression needs.
CPU_SECONDS_PER_GIB = 120
MAX_CPU_SECONDS = 24 * 3600


def command(verb: str, *arguments: str | Path, size: int | None = None) -> list[str | Path]:
    """`size` is that of the disk which `convert` copies, if it is known."""
    seconds = CPU_SECONDS
    if verb == "convert":
        seconds = MAX_CPU_SECONDS if size is None else seconds + CPU_SECONDS_PER_GIB * size // 2**30
    limits = [f"--data={MEMORY_BYTES}", f"--cpu={min(seconds, MAX_CPU_SECONDS)}", "--core=0"]
    return ["prlimit", *limits, "--", "qemu-img", verb, *arguments]


def run(verb: str, *arguments: str | Path, purpose: str, size: int | None = None) -> None:
    timeout = None if verb == "convert" else programs.TIMEOUT_SECONDS
    programs.run(command(verb, *arguments, size=size), folder=Path("/"), purpose=purpose, timeout=timeout)


def format_name(disk_format: str) -> str:
    """qemu-img's name for one of the image service's formats."""
    return "vpc" if disk_format == "vhd" else disk_format
