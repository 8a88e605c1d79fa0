"""Loading a configuration, and refusing one with a mistake in it.

oslo.config ignores options that it does not know and reads values only when they are used. Here both are checked at
the start. Messages name the file, line and option, and never quote a line, since it may hold a password.
"""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from oslo_config import cfg

from wharfinger.common import logs
from wharfinger.common.config import files, options, unknown_options
from wharfinger.common.config.files import Setting
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol import versioning

Register = Callable[[cfg.ConfigOpts], None]
# For each section, the names that a file may use, with the option that each stands for.
Known = Mapping[str, Mapping[str, cfg.Opt]]


class Config(cfg.ConfigOpts):
    def __init__(self) -> None:
        super().__init__()
        # What the operator should know of the files. It is logged once the log is open.
        self.load_warnings: list[str] = []


class MayBeEmptyOpt(cfg.StrOpt):
    """An option for which empty text has a meaning of its own, and so does not stand for the default."""


def load(program: str, argv: Sequence[str], register: Register | None = None) -> cfg.ConfigOpts:
    """Read the files that `argv` names, or else the usual ones, then let `register` add the program's options."""
    version = f"{program} {versioning.release()}"
    paths, other_arguments = files.find(program, argv, version)
    settings = [setting for path in paths for setting in files.read(path)]
    conf = Config()
    logs.register(conf)
    _check_flags(conf, settings)
    options.register(conf)
    try:
        with files.in_memory(settings) as merged:
            conf(other_arguments, "wharfinger", program, version, default_config_files=[merged], default_config_dirs=[])
        # Relative names, such as that of the policy file, are looked up beside these.
        conf.set_override("config_file", [escape(path) for path in paths])
        if register:
            with _libraries_hushed():
                register(conf)
    except (cfg.Error, ValueError) as error:
        raise SetupError(str(error)) from error
    if "transport_url" not in conf:
        conf.register_opt(options.TRANSPORT_URL)
    known = _known_options(conf)
    _check_environment(conf, known)
    _check(conf, known, settings)
    _settle_empty(conf, known, settings)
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


def _known_options(conf: cfg.ConfigOpts) -> Known:
    known: dict[str, dict[str, cfg.Opt]] = {}
    for info, group in conf._all_opt_infos():  # oslo.config has no public way to list options with their old names
        option, section = info["opt"], group.name if group else "DEFAULT"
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
        elif not _is_another_daemons(section, name, known[section]):
            _judge_unknown(conf, setting, known)


def _judge_unknown(conf: Config, setting: Setting, known: Known) -> None:
    section, name = setting.section, setting.name
    if not re.fullmatch(r"[\w.-]+", name):
        raise SetupError(f"{setting}: expected NAME = VALUE.")
    if name not in unknown_options.library_options(section):
        raise SetupError(f"{setting}: {unknown_options.unknown_option(section, name, known, conf.prog)}")
    if "auth_type" in known[section] and not conf[section].auth_type:
        raise SetupError(f"{setting}: {setting.option} is not read, since [{section}] auth_type is not set.")
    # No error, or a new release of a library could stop a cloud that works.
    login = f" with auth_type = {conf[section].auth_type}" if "auth_type" in known[section] else ""
    conf.load_warnings.append(f"{setting}: {setting.option} is ignored: the installed library does not read it{login}.")


def _is_another_daemons(section: str, name: str, ours: Collection[str]) -> bool:
    if section == "neutron":
        return name in options.METADATA_PROXY_OPTIONS or options.METADATA_PROXY_OPTIONS.issuperset(ours)
    return section == "DEFAULT" and name in options.BUS_OPTIONS


def _check_flags(conf: cfg.ConfigOpts, settings: Sequence[Setting]) -> None:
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
    # oslo.config would take the comment for part of the value. A password may really be like that.
    if re.search(r"(^|\s)[#;]\s", setting.value or "") and "password" not in option.dest:
        raise SetupError(f"{setting}: {setting.option}: put the comment on a line of its own.")
    if problem := _problem(conf, setting.section, option):
        raise SetupError(f"{setting}: {setting.option}: {problem}.")


def _problem(conf: cfg.ConfigOpts, section: str, option: cfg.Opt) -> str | None:
    try:
        value = _value(conf, section, option.dest)
    except cfg.NoSuchOptError:
        return "a $ in it names no option; write $$ for a dollar sign"
    except (cfg.Error, ValueError, RecursionError) as error:
        return "the value is not valid" if option.secret else str(error).rpartition("is not valid: ")[2]
    # oslo.config reads "" as no number at all.
    return "the value is empty" if value is None and option.default is not None else None


def _settle_empty(conf: Config, known: Known, settings: Sequence[Setting]) -> None:
    """An option left empty has its default, but a list is then an empty one. Either may be a template's mistake."""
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
