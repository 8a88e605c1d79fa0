"""Finding and parsing config files. An error names the file and line, but never quotes the line."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oslo_config import cfg, iniparser

from wharfinger.common.errors import SetupError


@dataclass(frozen=True)
class Setting:
    """One `name = value` line of a file."""

    path: Path
    line: int
    section: str
    name: str
    # None if nothing follows the equals sign, not even a pair of quotes.
    value: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def option(self) -> str:
        return f"[{self.section}] {self.name}"


def find(program: str, argv: Sequence[str], version: str) -> tuple[list[Path], list[str]]:
    """Return the files that `argv` names, or else the default files, and the remaining arguments."""
    parser = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    # Handled before any file is read, so that it works for a user who may not read them.
    parser.add_argument("--version", action="version", version=version)
    parser.add_argument("--config-file", action="append", dest="paths", type=lambda path: [Path(path)])
    parser.add_argument("--config-dir", action="append", dest="paths", type=_files_in)
    known, others = parser.parse_known_args(argv)
    if known.paths is None:
        known.paths = [[Path(path)] for path in cfg.find_config_files("wharfinger", program)]
        known.paths += [_files_in(folder) for folder in cfg.find_config_dirs("wharfinger", program)]
    return [path.expanduser().absolute() for group in known.paths for path in group], others


def read_text(path: Path, kind: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SetupError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    else:
        # UTF-16 with no byte order mark can decode as UTF-8, but is then full of NUL characters.
        if "\0" not in text:
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise SetupError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.")


def parse(path: Path) -> list[Setting]:
    text = read_text(path, "config file")
    # Indentation would make a line part of the value above it, and no option here has more than one line.
    lines = [re.sub(r"^\[\s*(.*?)\s*\]$", r"[\1]", line.strip()) for line in text.split("\n")]
    parser = _Parser(path, lines)
    try:
        parser.parse([*lines, ""])
    except iniparser.ParseError as error:
        raise SetupError(f"{path}, line {error.lineno}: {error.msg}.") from None
    return parser.settings


def _files_in(folder: str) -> list[Path]:
    if not Path(folder).is_dir():
        raise SetupError(f"The config directory {folder} does not exist.")
    return sorted(Path(folder).glob("*.conf"))


class _Parser(iniparser.BaseParser):
    """oslo.config's parser, keeping the line number of each option."""

    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self.path = path
        self.lines = lines
        self.section: str | None = None
        self.settings: list[Setting] = []

    def new_section(self, section: str) -> None:
        self.section = "DEFAULT" if section == "DEFAULT" else section.lower()

    def assignment(self, key: str, value: list[str]) -> None:
        # The parser calls this when it reaches the line after the assignment.
        line = self.lineno - 1
        if self.section is None:
            raise SetupError(f"{self.path}, line {line}: there is an option before the first [section].")
        given = value[0] or self.lines[line - 1].endswith(("'", '"'))
        self.settings.append(Setting(self.path, line, self.section, key, value[0] if given else None))
