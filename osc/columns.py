"""Column values that are formatted for people in a table, and stay structured data in `-f json`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cliff.columns import FormattableColumn

BAR_WIDTH = 10
AGE_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
# The resource classes that measure bytes, and the size of one unit in GiB.
GIB = {"MEMORY_MB": 1 / 1024, "DISK_GB": 1}


class Formatted(FormattableColumn[Any]):
    def __init__(self, value: Any, text: str) -> None:
        super().__init__(value)
        self._text = text

    def human_readable(self) -> str:
        return "\n".join(map(printable, self._text.splitlines()))


def printable(text: str) -> str:
    """Replace control characters. Users and hosts choose some of the text, and must not control the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def text(value: str | None) -> Formatted:
    return Formatted(value, value or "")


def lines(items: Iterable[Any], line: Callable[[Any], str] = str) -> Formatted:
    listed = list(items)
    return Formatted(listed, "\n".join(map(line, listed)))


def tally(counts: Mapping[str, int], separator: str = ", ") -> Formatted:
    return Formatted(dict(counts), separator.join(f"{count} {name}" for name, count in counts.items()))


def age(seconds: float | None) -> Formatted:
    """Format a duration in its two largest units."""
    if seconds is None:
        return Formatted(None, "")
    parts: list[str] = []
    left = int(seconds)
    for name, size in AGE_UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{name}")
    return Formatted(seconds, " ".join(parts[:2]) or "0s")


def bar(used: float, total: float) -> str:
    """The bar is empty only at 0% and full only at 100%."""
    share = used / total if total else float(used > 0)
    filled = BAR_WIDTH if share >= 1 else min(max(round(share * BAR_WIDTH), int(share > 0)), BAR_WIDTH - 1)
    return f"[{'#' * filled}{'.' * (BAR_WIDTH - filled)}] {int(share * 100):3d}%"


def usage(resource_class: str, amounts: Mapping[str, int] | None) -> Formatted:
    if amounts is None:
        return Formatted(None, "")
    used, total = amounts["used"], amounts["capacity"]
    scale, unit = (GIB[resource_class], " GiB") if resource_class in GIB else (1, "")
    if unit and total * scale >= 10 * 1024:
        scale, unit = scale / 1024, " TiB"
    figures = "/".join(f"{amount * scale:.1f}".removesuffix(".0") for amount in (used, total))
    return Formatted(dict(amounts), f"{bar(used, total)} {figures}{unit}")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
