"""Loading a configuration, and refusing one that has a mistake.

oslo.config ignores unknown options, and converts a value only when it is used. This module checks both at the start.
An error names the file, line and option, but never quotes the line, which may contain a password.
"""

import contextlib
import logging
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from wharfinger.common import logs
from wharfinger.common.config import files, options, unknown_options
from wharfinger.common.config.files import Setting
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol import versioning

Register = Callable[[cfg.ConfigOpts], None]
# For each section, the names that a file may use, including deprecated names, and the option of each.
Known = Mapping[str, Mapping[str, cfg.Opt]]

_parser_lock = threading.Lock()


class Config(cfg.ConfigOpts):
    def __init__(self) -> None:
        # By section and name. oslo.config can list the names of its options, but not the options themselves.
        self.registered_options: dict[tuple[str, str], cfg.Opt] = {}
        # Warnings about the files, which are logged once the log is open.
        self.load_warnings: list[str] = []
        # Every line of the files, including those that this program does not read.
        self.settings: Sequence[Setting] = ()
        super().__init__()

    def register_opt(self, opt: cfg.Opt, group: str | cfg.OptGroup | None = None, *args: Any, **kwargs: Any) -> bool:
        if is_new := bool(super().register_opt(opt, group, *args, **kwargs)):
            section = group.name if isinstance(group, cfg.OptGroup) else group or "DEFAULT"
            self.registered_options[section, opt.dest] = opt
        return is_new


class MayBeEmptyOpt(cfg.StrOpt):
    """An option for which an empty value has its own meaning, and does not select the default."""


def load(program: str, argv: Sequence[str], register: Register | None = None) -> cfg.ConfigOpts:
    """Read the files that `argv` names, or else the default files, then let `register` add the program's options."""
    version = f"{program} {versioning.release()}"
    paths, other_arguments = files.find(program, argv, version)
    settings = [setting for path in paths for setting in files.parse(path)]
    conf = Config()
    conf.settings = settings
    logs.register(conf)
    _check_flags(conf, settings)
    options.register(conf)
    try:
        with _already_parsed(settings):
            conf(other_arguments, "wharfinger", program, version, default_config_files=["-"], default_config_dirs=[])
        # Relative names, such as that of the policy file, are looked up in the directories of these files.
        conf.set_override("config_file", [escape(path) for path in paths])
        if register:
            with _without_warnings():
                register(conf)
    except (cfg.Error, ValueError) as error:
        raise SetupError(str(error)) from error
    if "transport_url" not in conf:
        conf.register_opt(options.TRANSPORT_URL)
    known = _known_options(conf)
    _check_environment(conf, known)
    _check(conf, known, settings)
    _handle_empty(conf, known, settings)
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
def _already_parsed(settings: Sequence[Setting]) -> Iterator[None]:
    """Have oslo.config take these settings instead of reading a file.

    Its own reader uses the locale's encoding, rejects a byte order mark, keeps no line numbers, and quotes a bad line.
    No argument selects another reader, so the class is replaced for the duration.
    """
    values: dict[tuple[str, str], list[str]] = {}
    for setting in settings:
        key = setting.section, setting.name
        # An empty value restores the default, whatever an earlier line said.
        values[key] = [] if setting.value is None else [*values.get(key, ()), setting.value]

    with _parser_lock:
        original = cfg.ConfigParser

        class Parsed(cfg.ConfigParser):
            def parse(self) -> None:  # type: ignore[override]
                for (section, name), given in values.items():
                    for value in given:
                        self.new_section(section)
                        self.assignment(name, [value])

        cfg.ConfigParser = Parsed  # type: ignore[misc]
        try:
            yield
        finally:
            cfg.ConfigParser = original  # type: ignore[misc]


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Logging is not set up yet, so the libraries' warnings would go to the terminal."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(before)


def _value(conf: cfg.ConfigOpts, section: str, name: str) -> Any:
    return conf[name] if section == "DEFAULT" else conf[section][name]


def _known_options(conf: Config) -> Known:
    known: dict[str, dict[str, cfg.Opt]] = {}
    for (section, _), option in conf.registered_options.items():
        for old in option.deprecated_opts:
            if old.group in (None, section):
                known.setdefault(section, {})[(old.name or option.dest).replace("-", "_")] = option
        known.setdefault(section, {})[option.dest] = option
    return known


def _check(conf: Config, known: Known, settings: Sequence[Setting]) -> None:
    for setting in settings:
        section, name = setting.section, setting.name
        if section not in known:
            if section not in options.KNOWN_SECTIONS:
                sections = [*known, *options.KNOWN_SECTIONS]
                raise SetupError(f"{setting}: {unknown_options.unknown_section(section, sections, conf.prog)}")
        elif name in known[section]:
            _check_value(conf, setting, known[section][name])
        elif not _is_for_another_daemon(section, name, known[section]):
            _check_unknown(conf, setting, known)


def _check_unknown(conf: Config, setting: Setting, known: Known) -> None:
    section, name = setting.section, setting.name
    if not re.fullmatch(r"[\w.-]+", name):
        raise SetupError(f"{setting}: expected NAME = VALUE.")
    if name not in unknown_options.library_options(section):
        raise SetupError(f"{setting}: {unknown_options.unknown_option(section, name, known, conf.prog)}")
    if "auth_type" in known[section] and not conf[section].auth_type:
        raise SetupError(f"{setting}: {setting.option} is not read, since [{section}] auth_type is not set.")
    # Only a warning, so that a new release of a library cannot stop a working cloud.
    login = f" with auth_type = {conf[section].auth_type}" if "auth_type" in known[section] else ""
    conf.load_warnings.append(f"{setting}: {setting.option} is ignored: the installed library does not read it{login}.")


def _is_for_another_daemon(section: str, name: str, own_options: Collection[str]) -> bool:
    if (section, name) in options.READ_BY_ONE_DAEMON:
        return True
    if section == "neutron":
        return name in options.METADATA_PROXY_OPTIONS or options.METADATA_PROXY_OPTIONS.issuperset(own_options)
    if section == "api":
        return name in options.GUEST_DATA_OPTIONS | options.API_OPTIONS
    return section == "DEFAULT" and name in options.BUS_OPTIONS


def _check_flags(conf: Config, settings: Sequence[Setting]) -> None:
    """For a bad value of an option that is also a flag, oslo.config would exit without naming the file."""
    known = _known_options(conf)["DEFAULT"]
    for setting in settings:
        if setting.section == "DEFAULT" and setting.name in known and setting.value is not None:
            try:
                known[setting.name].type(setting.value)
            except ValueError as error:
                raise SetupError(f"{setting}: {setting.option}: {error}.") from None


def _check_environment(conf: cfg.ConfigOpts, known: Known) -> None:
    for section, names in known.items():
        for option in names.values():
            if (variable := _variable(section, option)) not in os.environ:
                continue
            if not os.environ[variable] and option.default not in (None, "", []):
                raise SetupError(f"The variable {variable} is empty. Give it a value, or unset it.")
            if problem := _problem(conf, section, option):
                raise SetupError(f"The variable {variable}: {problem}.")


def _variable(section: str, option: cfg.Opt) -> str:
    return f"OS_{section}__{option.dest}".upper()


def _check_value(conf: cfg.ConfigOpts, setting: Setting, option: cfg.Opt) -> None:
    # oslo.config would treat the comment as part of the value. A password may really contain these characters.
    if re.search(r"(^|\s)[#;]\s", setting.value or "") and "password" not in option.dest:
        raise SetupError(f"{setting}: {setting.option}: put the comment on a line of its own.")
    if problem := _problem(conf, setting.section, option):
        raise SetupError(f"{setting}: {setting.option}: {problem}.")


def _problem(conf: cfg.ConfigOpts, section: str, option: cfg.Opt) -> str | None:
    try:
        value = _value(conf, section, option.dest)
    except cfg.NoSuchOptError:
        return "a $ in the value is not followed by an option's name; write $$ for a dollar sign"
    except (cfg.Error, ValueError, RecursionError) as error:
        return "the value is not valid" if option.secret else str(error).rpartition("is not valid: ")[2]
    # oslo.config reads "" as no number at all.
    return "the value is empty" if value is None and option.default is not None else None


def _handle_empty(conf: Config, known: Known, settings: Sequence[Setting]) -> None:
    """An empty option has its default, except that a list is empty. Warn, since a template may have lost the value."""
    for (section, name), setting in {(setting.section, setting.name): setting for setting in settings}.items():
        option = known.get(section, {}).get(name)
        if setting.value is not None or option is None or _variable(section, option) in os.environ:
            continue
        group = None if section == "DEFAULT" else section
        if isinstance(option, MayBeEmptyOpt):
            conf.set_override(option.dest, "", group)
        if (default := _value(conf, section, option.dest)) in (None, "", []):
            continue
        if isinstance(option, cfg.ListOpt):
            conf.set_override(option.dest, [], group)
            outcome = 'so it lists nothing. For its default, remove the line. To confirm an empty list, write ""'
        else:
            outcome = f"so it has its default, {default}"
        conf.load_warnings.append(f"{setting}: {setting.option} is empty, {outcome}.")
