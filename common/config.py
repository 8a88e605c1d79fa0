"""Loading a configuration, and refusing one with a mistake in it.

oslo.config ignores options that it does not know and reads values only when they are used. Here both are checked at
the start. Messages name the file, line and option, and never quote a line, since it may hold a password.
"""

import argparse
import contextlib
import difflib
import logging
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oslo_config import cfg, iniparser

from wharfinger.common import logs, options
from wharfinger.common.errors import SetupError
from wharfinger.common.text import read_text

Register = Callable[[cfg.ConfigOpts], None]


@dataclass(frozen=True)
class _Setting:
    path: Path
    line: int
    section: str
    name: str
    value: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"


def load(program: str, argv: Sequence[str], register: Register | None = None) -> cfg.ConfigOpts:
    """Read the files that `argv` names, or else the usual ones, then let `register` add the program's options."""
    paths, other_arguments = _find_files(program, argv)
    texts = [_read(path) for path in paths]
    settings = [setting for path, text in zip(paths, texts, strict=True) for setting in _scan(path, text)]
    conf = cfg.ConfigOpts()
    logs.register(conf)
    _check_flags(conf, settings)
    options.register(conf)
    try:
        _parse(conf, program, other_arguments, paths, texts)
        if register:
            with _libraries_hushed():
                register(conf)
    except (cfg.Error, ValueError) as error:
        raise SetupError(str(error)) from error
    if "transport_url" not in conf:
        conf.register_opt(options.TRANSPORT_URL)
    _check(conf, settings)
    return conf


def require(conf: cfg.ConfigOpts, section: str, name: str) -> str:
    if value := _value(conf, section, name):
        return str(value)
    raise SetupError(f"[{section}] {name} must be set.")


def is_set(conf: cfg.ConfigOpts, section: str, name: str) -> bool:
    """Whether a file or the environment gives the option a value."""
    location = conf.get_location(name, None if section == "DEFAULT" else section)
    given = location is not None and location.location in (cfg.Locations.user, cfg.Locations.environment)
    return given and bool(_value(conf, section, name))


def escape(value: object) -> str:
    """oslo.config reads a lone $ as the name of another option. Its other escape, $$, fails after a backslash."""
    return str(value).replace("$", r"\$")


@contextlib.contextmanager
def _libraries_hushed() -> Iterator[None]:
    """Logging is not set up yet, so their warnings would land on the terminal."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


def _value(conf: cfg.ConfigOpts, section: str, name: str) -> Any:
    return conf[name] if section == "DEFAULT" else conf[section][name]


def _find_files(program: str, argv: Sequence[str]) -> tuple[list[Path], list[str]]:
    parser = argparse.ArgumentParser(program, add_help=False, allow_abbrev=False)
    parser.add_argument("--config-file", action="append", dest="paths", type=lambda path: [Path(path)])
    parser.add_argument("--config-dir", action="append", dest="paths", type=_files_in)
    known, others = parser.parse_known_args(argv)
    if known.paths is None:
        known.paths = [[Path(path)] for path in cfg.find_config_files("wharfinger", program)]
        known.paths += [_files_in(folder) for folder in cfg.find_config_dirs("wharfinger", program)]
    return [path.expanduser().absolute() for group in known.paths for path in group], others


def _files_in(folder: str) -> list[Path]:
    if not Path(folder).is_dir():
        raise SetupError(f"The config folder {folder} does not exist.")
    return sorted(Path(folder).glob("*.conf"))


def _read(path: Path) -> str:
    """The file as oslo.config wants it, whatever byte order mark, line ends and stray indentation it came with."""
    try:
        text = read_text(path)
    except OSError as error:
        raise SetupError(f"Cannot read the config file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: the text is not UTF-8.") from None
    # Indentation would make a line part of the value above it, and no option here spans lines.
    lines = (line.strip() for line in re.split(r"\r\n|\r|\n", text))
    # oslo.config reads in the locale's encoding, which a comment need not fit.
    lines = ("" if line.startswith(("#", ";")) else line for line in lines)
    return "".join(re.sub(r"^\[\s*(.*?)\s*\]$", r"[\1]", line) + "\n" for line in lines)


class _Scanner(iniparser.BaseParser):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.section: str | None = None
        self.settings: list[_Setting] = []

    def new_section(self, section: str) -> None:
        self.section = "DEFAULT" if section == "DEFAULT" else section.lower()

    def assignment(self, key: str, value: list[str]) -> None:
        # The parser announces an assignment on reaching the line after it.
        line = self.lineno - 1
        if self.section is None:
            raise SetupError(f"{self.path}, line {line}: an option stands before the first [section].")
        self.settings.append(_Setting(self.path, line, self.section, key, value[0]))


def _scan(path: Path, text: str) -> list[_Setting]:
    scanner = _Scanner(path)
    try:
        scanner.parse(text.split("\n"))
    except iniparser.ParseError as error:
        raise SetupError(f"{path}, line {error.lineno}: {error.msg}.") from None
    return scanner.settings


def _parse(conf: cfg.ConfigOpts, program: str, argv: list[str], paths: list[Path], texts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copies = [str(Path(folder, f"{number}.conf")) for number in range(len(texts))]
        for copy, text in zip(copies, texts, strict=True):
            Path(copy).write_text(text)
        conf(argv, project="wharfinger", prog=program, default_config_files=copies, default_config_dirs=[])
    # Relative names, such as that of the policy file, are looked up beside these.
    conf.set_override("config_file", [escape(path) for path in paths])


def _check(conf: cfg.ConfigOpts, settings: Iterable[_Setting]) -> None:
    known = _known_options(conf)
    for setting in settings:
        section, name = setting.section, setting.name
        if section not in known:
            if section in options.KNOWN_SECTIONS:
                continue
            hint = closest(section, [*known, *options.KNOWN_SECTIONS], "[{}]")
            raise SetupError(f"{setting}: there is no section [{section}].{hint}")
        if name in known[section]:
            _check_value(conf, setting, known[section][name])
        elif not _is_another_daemons(section, name, known[section]):
            raise SetupError(f"{setting}: {_unknown_option(section, name, known)}")


def _is_another_daemons(section: str, name: str, ours: Collection[str]) -> bool:
    if section == "neutron":
        return name in options.METADATA_PROXY_OPTIONS or options.METADATA_PROXY_OPTIONS.issuperset(ours)
    return section == "DEFAULT" and name in options.BUS_OPTIONS


def _check_flags(conf: cfg.ConfigOpts, settings: Iterable[_Setting]) -> None:
    """For a bad value of an option that is also a flag, oslo.config would exit without naming the file."""
    known = _known_options(conf)["DEFAULT"]
    for setting in settings:
        if setting.section == "DEFAULT" and setting.name in known:
            try:
                known[setting.name][1].type(setting.value)
            except ValueError as error:
                raise SetupError(f"{setting}: [DEFAULT] {setting.name}: {error}.") from None


def _known_options(conf: cfg.ConfigOpts) -> dict[str, dict[str, tuple[str, cfg.Opt]]]:
    """For each section, the names that a file may use, with the section and option that each stands for."""
    known: dict[str, dict[str, tuple[str, cfg.Opt]]] = {}
    for info, group in conf._all_opt_infos():  # oslo.config has no public way to list options with their old names
        option, section = info["opt"], group.name if group else "DEFAULT"
        for old in option.deprecated_opts:
            if old.group in (None, section):
                known.setdefault(section, {})[(old.name or option.dest).replace("-", "_")] = section, option
        known.setdefault(section, {})[option.dest] = section, option
    return known


def _check_value(conf: cfg.ConfigOpts, setting: _Setting, meaning: tuple[str, cfg.Opt]) -> None:
    section, option = meaning
    # oslo.config would take the comment for part of the value. A password may really be like that.
    if re.search(r"\s[#;]\s", setting.value) and "password" not in option.dest:
        raise SetupError(f"{setting}: [{setting.section}] {setting.name}: put the comment on a line of its own.")
    try:
        _value(conf, section, option.dest)
    except cfg.NoSuchOptError:
        problem = "a $ in it names no option; write $$ for a dollar sign"
    except (cfg.Error, ValueError, RecursionError) as error:
        problem = "the value is not valid" if option.secret else str(error).rpartition("is not valid: ")[2]
    else:
        return
    raise SetupError(f"{setting}: [{setting.section}] {setting.name}: {problem}.")


def _unknown_option(section: str, name: str, known: dict[str, dict[str, Any]]) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        return "expected NAME = VALUE."
    homes = [f"[{other}]" for other, names in known.items() if name in names]
    hint = closest(name, known[section]) or (f" It belongs in {' or '.join(homes)}." if homes else "")
    return f"[{section}] has no option {name}.{hint}"


def closest(word: str, choices: Collection[str], form: str = "{}") -> str:
    """A sentence to append that suggests one of the choices, or nothing."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=0.75)
    return f" Did you mean {form.format(by_lowercase[matches[0]])}?" if matches else ""
