"""Finding and reading config files, as people and templates write them. No message quotes a line."""

import argparse
import contextlib
import locale
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oslo_config import cfg, iniparser

from wharfinger.common.config.text import read_text
from wharfinger.common.errors import SetupError


@dataclass(frozen=True)
class Setting:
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
    """The files that `argv` names, or else the usual ones, and the other arguments."""
    parser = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    # Here, so that it works for a user who may not read the files.
    parser.add_argument("--version", action="version", version=version)
    parser.add_argument("--config-file", action="append", dest="paths", type=lambda path: [Path(path)])
    parser.add_argument("--config-dir", action="append", dest="paths", type=_files_in)
    known, others = parser.parse_known_args(argv)
    if known.paths is None:
        known.paths = [[Path(path)] for path in cfg.find_config_files("wharfinger", program)]
        known.paths += [_files_in(folder) for folder in cfg.find_config_dirs("wharfinger", program)]
    return [path.expanduser().absolute() for group in known.paths for path in group], others


def read(path: Path) -> list[Setting]:
    """Whatever byte order mark, line ends and stray indentation the file came with."""
    try:
        text = read_text(path)
    except OSError as error:
        raise SetupError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: the text is not UTF-8.") from None
    # Indentation would make a line part of the value above it, and no option here spans lines.
    lines = [re.sub(r"^\[\s*(.*?)\s*\]$", r"[\1]", line.strip()) for line in re.split(r"\r\n|\r|\n", text)]
    scanner = _Scanner(path, lines)
    try:
        scanner.parse([*lines, ""])
    except iniparser.ParseError as error:
        raise SetupError(f"{path}, line {error.lineno}: {error.msg}.") from None
    return scanner.settings


@contextlib.contextmanager
def in_memory(settings: Iterable[Setting]) -> Iterator[str]:
    """A path for oslo.config, which reads only files. No folder lists it, and it ends with this block or process."""
    values: dict[tuple[str, str], list[str]] = {}
    for setting in settings:
        _check_locale(setting)
        key = setting.section, setting.name
        # An empty one leaves the option its default, whatever an earlier line said.
        values[key] = [] if setting.value is None else [*values.get(key, ()), setting.value]
    with open(os.memfd_create("config"), "w") as file:
        file.writelines(f'[{key[0]}]\n{key[1]} = "{value}"\n' for key in values for value in values[key])
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def _check_locale(setting: Setting) -> None:
    """oslo.config reads in the locale's encoding, and the codec's own error would quote part of the value."""
    try:
        f"{setting.option}{setting.value}".encode(locale.getpreferredencoding(do_setlocale=False))
    except UnicodeEncodeError:
        raise SetupError(f"{setting}: the locale lacks one of its characters. Set LC_ALL=C.UTF-8.") from None


def _files_in(folder: str) -> list[Path]:
    if not Path(folder).is_dir():
        raise SetupError(f"The config folder {folder} does not exist.")
    return sorted(Path(folder).glob("*.conf"))


class _Scanner(iniparser.BaseParser):
    def __init__(self, path: Path, lines: Sequence[str]) -> None:
        self.path = path
        self.lines = lines
        self.section: str | None = None
        self.settings: list[Setting] = []

    def new_section(self, section: str) -> None:
        self.section = "DEFAULT" if section == "DEFAULT" else section.lower()

    def assignment(self, key: str, value: list[str]) -> None:
        # The parser announces an assignment on reaching the line after it.
        line = self.lineno - 1
        if self.section is None:
            raise SetupError(f"{self.path}, line {line}: an option stands before the first [section].")
        given = value[0] or self.lines[line - 1].endswith(("'", '"'))
        self.settings.append(Setting(self.path, line, self.section, key, value[0] if given else None))
