"""The hosts' fence devices, from a folder that only the conductor can read.

They are not in the API database. The API daemons could read the passwords there, and could write a row that makes the
conductor run a program or send a password elsewhere.
"""

import codecs
import configparser
import functools
import logging
import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from wharfinger.common.concurrency.actor import Every
from wharfinger.common.config.plugin_loading import load_plugin
from wharfinger.common.errors import SetupError
from wharfinger.common.fence_agent import SECRET_SETTING, Deadline, DeviceError, FenceAgent

LOG = logging.getLogger(__name__)
T = TypeVar("T")

AGENTS = "wharfinger.fence_agents"
REREAD_SECONDS = 2.0
LARGEST_FILE = 16 * 2**20
LONGEST_ERROR = 500
# Stricter than configparser, which would take most of `password a=b` for a name, and errors show names.
LINE = re.compile(r"|[#;].*|\[[^\]]+\](\s*#[^\]]*)?|[\w-]+\s*[=:].*")


class Device:
    """A host's agent. Its calls raise only DeviceError, with a message that has none of the host's secrets."""

    def __init__(self, agent: FenceAgent, settings: Mapping[str, str]) -> None:
        self._agent, self._settings = agent, settings
        self.identity = agent.identity

    def is_off(self, deadline: Deadline) -> bool:
        return self._call(self._agent.is_off, deadline) is True

    def power_off(self, deadline: Deadline) -> None:
        self._call(self._agent.power_off, deadline)

    def _call(self, method: Callable[[Deadline], T], deadline: Deadline) -> T:
        try:
            deadline.remaining()
            return method(deadline)
        except Exception as error:  # noqa: BLE001 - a traceback from a plugin could have a password
            raise DeviceError(_describe(error, self._settings)) from None


class Devices:
    """The devices at one moment."""

    def __init__(self) -> None:
        self.by_host: dict[str, Device] = {}
        # Why a host that has a section has no device.
        self.refused: dict[str, str] = {}
        # Why a file, or the folder, could not be read.
        self.unreadable: list[str] = []

    def why_none(self, host: str) -> str:
        return self.refused.get(host) or " ".join([f"Host {host} has no fence device.", *self.unreadable[:3]])


class DeviceFolder:
    """Reads the folder again when one of its files has changed."""

    def __init__(self, path: str, now: Callable[[], float]) -> None:
        self._path, self._now = Path(path), now
        self._rereads = Every(REREAD_SECONDS)
        self._stamps: object = None
        self._devices = Devices()

    def __call__(self) -> Devices:
        if self._rereads.due(self._now()) and (stamps := self._read_stamps()) != self._stamps:
            self._stamps, self._devices = stamps, read_devices(self._path)
            for problem in dict.fromkeys([*self._devices.unreadable, *self._devices.refused.values()]):
                LOG.warning("%s", problem)
        return self._devices

    def _read_stamps(self) -> object:
        def stamp(path: Path) -> object:
            try:
                status = path.stat()
            except OSError as error:
                return path.name, error.errno
            return path.name, status.st_ino, status.st_ctime_ns, status.st_size

        try:
            return [stamp(path) for path in (self._path, *_files(self._path))]
        except OSError as error:
            return error.errno


def read_devices(folder: Path) -> Devices:
    """A mistake in one file or section leaves the other hosts their devices."""
    devices = Devices()
    try:
        paths = _files(folder)
        if folder.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise ValueError("other users can write to it. Run `chmod go-w` on it.")
    except FileNotFoundError:
        return devices
    except (OSError, ValueError) as error:
        devices.unreadable.append(f"The folder {folder} is not used: {_reason(error)}")
        return devices
    sections: dict[str, list[tuple[Path, dict[str, str]]]] = defaultdict(list)
    for path in paths:
        try:
            for host, settings in _read_file(path).items():
                sections[host].append((path, settings))
        except (OSError, ValueError) as error:
            devices.unreadable.append(f"{path} is not used: {_reason(error)}")
    load = functools.cache(_load_agent)
    for host, ((path, settings), *others) in sections.items():
        try:
            if others:
                raise ValueError(f"{others[0][0]} has a section for that host too.")
            devices.by_host[host] = _make_device(settings, load)
        except Exception as error:  # noqa: BLE001 - as in Device
            devices.refused[host] = f"The fence device of {host} in {path} is not used: {_describe(error, settings)}"
    _refuse_shared(devices)
    return devices


def _files(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(".conf") and name[0] != "."]


def _read_file(path: Path) -> dict[str, dict[str, str]]:
    """Raises ValueError, whose message names a line but never quotes it."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_FILE:
        raise ValueError(f"it must be a regular file of at most {LARGEST_FILE // 2**20} MiB.")
    if status.st_mode & (stat.S_IWGRP | stat.S_IRWXO):
        raise ValueError("other users can read or write it. Give it the mode 0640 or 0600.")
    data = path.read_bytes()
    parser = configparser.ConfigParser(interpolation=None, empty_lines_in_values=False)
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        # Without its indentation, no line can become part of the value before it.
        lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text)]
        for number, line in enumerate(lines, 1):
            if not LINE.fullmatch(line):
                raise ValueError(f"line {number} is neither `[HOST]` nor `name = value`.")
        parser.read_file(lines)
    except UnicodeError:
        raise ValueError("it is not in UTF-8.") from None
    except configparser.DuplicateSectionError as error:
        raise ValueError(f"line {error.lineno} repeats the host {error.section}.") from None
    except configparser.DuplicateOptionError as error:
        raise ValueError(f"line {error.lineno} repeats a setting of {error.section}.") from None
    except configparser.MissingSectionHeaderError as error:
        raise ValueError(f"line {error.lineno} comes before the first [HOST] line.") from None
    return {host.strip(): {name: _unquoted(text) for name, text in parser[host].items()} for host in parser.sections()}


def _unquoted(text: str) -> str:
    """As in the daemons' own files."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _load_agent(name: str) -> type[FenceAgent] | str:
    """The class, or why it cannot be loaded."""
    try:
        agent: type[FenceAgent] = load_plugin(AGENTS, name, "agent")
    except SetupError as error:
        return str(error)
    return agent


def _make_device(settings: Mapping[str, str], load: Callable[[str], type[FenceAgent] | str]) -> Device:
    own = dict(settings)
    if not (name := own.pop("agent", "")):
        raise ValueError("`agent` is required.")
    if isinstance(agent := load(name), str):
        raise ValueError(agent)
    return Device(agent(own), own)


def _refuse_shared(devices: Devices) -> None:
    hosts_of: dict[str, list[str]] = defaultdict(list)
    for host, device in devices.by_host.items():
        hosts_of[device.identity].append(host)
    for identity, hosts in hosts_of.items():
        if len(hosts) > 1:
            problem = f"The hosts {hosts[0]} and {hosts[1]} have the same fence device, {identity}, so it is not used."
            for host in hosts:
                del devices.by_host[host]
                devices.refused[host] = problem


def _reason(error: Exception) -> str:
    return f"{error.strerror}." if isinstance(error, OSError) else str(error)


def _describe(error: Exception, settings: Mapping[str, str]) -> str:
    text = str(error) if isinstance(error, DeviceError | ValueError) else f"{type(error).__name__}: {error}"
    secrets = {value for name, value in settings.items() if value and SECRET_SETTING.search(name)}
    # A library may have quoted the value.
    for secret in sorted(secrets | {repr(value)[1:-1] for value in secrets}, key=len, reverse=True):
        text = text.replace(secret, "***")
    text = "".join(filter(str.isprintable, " ".join(text.split())))[:LONGEST_ERROR]
    return text if text.endswith((".", "?")) else f"{text}."
