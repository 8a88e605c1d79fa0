"""A Ceph cluster, through its programs: its Python bindings are not on PyPI, and a hung program can be ended."""

import errno
import json
import logging
import os
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from wharfinger.drivers import programs, qemu_img
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.channel.wire import CHUNK_BYTES

LOG = logging.getLogger(__name__)

PROGRAMS = ("ceph", "rados", "rbd")
# How the programs say that no monitor answered, or that none let them in.
AWAY = ("couldn't connect to", "failed to fetch mon config", "error connecting", "timed out")
MISSING = os.strerror(errno.ENOENT)


class Refusal(DriverError):
    def __init__(self, purpose: str, complaint: str) -> None:
        super().__init__(str(programs.failure(purpose, complaint)))
        # Earlier lines may be warnings about some file. And that a pool is missing says nothing of a disk.
        verdict = complaint.strip().rpartition("\n")[2]
        self.missing = MISSING in verdict and "error opening pool" not in complaint


class Ceph:
    def __init__(self, options: cfg.ConfigOpts) -> None:
        self.pool: str = options.images_rbd_pool
        self._seconds: int = options.rbd_connect_timeout
        self._access = {"conf": options.images_rbd_ceph_conf, "id": options.rbd_user}

    def run(self, *command: str | Path, purpose: str, expected: bool = False) -> str:
        """A failure that is `expected` is not logged."""
        try:
            return self._run(command, purpose, expected=expected)
        except HypervisorUnavailable:
            # Ceph keeps a write to a full pool waiting.
            if command[0] != "ceph" and self._is_full():
                raise Refusal(purpose, os.strerror(errno.ENOSPC)) from None
            raise

    def ask(self, *command: str, purpose: str) -> Any:
        return json.loads(self.run(*command, "--format=json", purpose=purpose))

    def if_there(self, *command: str, purpose: str) -> str | None:
        """None if what the command names does not exist."""
        try:
            return self.run(*command, purpose=purpose, expected=True)
        except Refusal as refusal:
            if refusal.missing:
                return None
            raise

    def remove(self, image: str, *, purpose: str) -> None:
        """Also an image that is gone."""
        try:
            self.run("rbd", "rm", "--no-progress", image, purpose=purpose, expected=True)
        except Refusal as refusal:
            # In a full pool it calls an image missing that it has failed to remove.
            if not refusal.missing or self.if_there("rbd", "snap", "ls", image, purpose=purpose) is not None:
                raise

    def read(self, image: str) -> Generator[bytes, None, None]:
        command = ("rbd", "export", "--no-progress", image, "-")
        with (
            tempfile.TemporaryFile() as complaints,
            subprocess.Popen(
                self._line(command), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=complaints
            ) as process,
        ):
            assert process.stdout
            try:
                while chunk := process.stdout.read(CHUNK_BYTES):
                    yield chunk
            except GeneratorExit:
                process.kill()
                raise
            if process.wait():
                complaints.seek(0)
                raise _failure(command, "read a disk", complaints.read().decode(errors="replace"), expected=False)

    def qemu_img(self, verb: str, *arguments: str | Path, purpose: str, size: int | None = None) -> None:
        self.run(*qemu_img.command(verb, *arguments, size=size), purpose=purpose)

    def for_qemu(self, image: str) -> str:
        """The name by which qemu-img opens POOL/IMAGE."""
        settings = {key: value.replace("\\", "\\\\").replace(":", "\\:") for key, value in self._settings().items()}
        return ":".join(["rbd", image, *(f"{key}={value}" for key, value in settings.items())])

    def _settings(self) -> dict[str, str]:
        timeouts = ("client_mount_timeout", "rados_mon_op_timeout", "rados_osd_op_timeout")
        access = {key: value for key, value in self._access.items() if value}
        return access | dict.fromkeys(timeouts, str(self._seconds))

    def _line(self, command: Sequence[str | Path]) -> list[str | Path]:
        program, *arguments = command
        settings = [word for key, value in self._settings().items() for word in (f"--{key}", value)]
        return [program, *(settings if program in PROGRAMS else []), *arguments]

    def _run(self, command: Sequence[str | Path], purpose: str, *, expected: bool) -> str:
        environment = os.environ | {"LC_ALL": "C"}
        # The others end by themselves when Ceph falls silent, and may rightly take hours.
        timeout = 3 * self._seconds if command[0] == "ceph" else None
        try:
            result = subprocess.run(
                self._line(command), env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
            )
        except subprocess.TimeoutExpired:
            raise _failure(command, purpose, "timed out", expected=False) from None
        if result.returncode:
            raise _failure(command, purpose, result.stderr.decode(errors="replace"), expected=expected)
        return result.stdout.decode()

    def _is_full(self) -> bool:
        pools = self.ask("ceph", "osd", "pool", "ls", "detail", purpose="ask Ceph for its pools")
        return any("full" in pool["flags_names"].split(",") for pool in pools if pool["pool_name"] == self.pool)


def _failure(command: Sequence[str | Path], purpose: str, complaint: str, *, expected: bool) -> Exception:
    away = any(sign in complaint for sign in AWAY)
    refusal = Refusal(purpose, complaint)
    level = logging.DEBUG if expected and refusal.missing and not away else logging.WARNING
    LOG.log(level, "%s: %s", " ".join(map(str, command)), complaint.strip())
    return HypervisorUnavailable("Ceph does not answer, or does not let this host in.") if away else refusal
