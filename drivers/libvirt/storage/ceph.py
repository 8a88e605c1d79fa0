"""Runs Ceph's command-line tools. Its Python bindings are not on PyPI, and a hung process can be killed."""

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
from wharfinger.drivers.disk_transfer.wire import CHUNK_BYTES

LOG = logging.getLogger(__name__)

PROGRAMS = ("ceph", "rados", "rbd")
# How the programs say that no monitor answered, or that none let them in.
UNREACHABLE = ("couldn't connect to", "failed to fetch mon config", "error connecting", "timed out")
MISSING = os.strerror(errno.ENOENT)


class CephError(DriverError):
    """A Ceph command failed although the cluster is reachable."""

    def __init__(self, purpose: str, stderr_text: str) -> None:
        super().__init__(str(programs.failure(purpose, stderr_text)))
        # Earlier lines may be warnings about other files. A missing pool does not prove that a disk is missing.
        last_line = stderr_text.strip().rpartition("\n")[2]
        self.missing = MISSING in last_line and "error opening pool" not in stderr_text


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
            # Ceph blocks a write to a full pool, which looks like a timeout.
            if command[0] != "ceph" and self._is_full():
                raise CephError(purpose, os.strerror(errno.ENOSPC)) from None
            raise

    def query(self, *command: str, purpose: str) -> Any:
        return json.loads(self.run(*command, "--format=json", purpose=purpose))

    def run_if_exists(self, *command: str, purpose: str) -> str | None:
        """None if what the command names does not exist."""
        try:
            return self.run(*command, purpose=purpose, expected=True)
        except CephError as refusal:
            if refusal.missing:
                return None
            raise

    def remove(self, image: str, *, purpose: str) -> None:
        """Also succeeds if the image does not exist."""
        try:
            self.run("rbd", "rm", "--no-progress", image, purpose=purpose, expected=True)
        except CephError as refusal:
            # In a full pool, rbd reports an image as missing when it has failed to remove it.
            if not refusal.missing or self.run_if_exists("rbd", "snap", "ls", image, purpose=purpose) is not None:
                raise

    def read(self, image: str) -> Generator[bytes, None, None]:
        command = ("rbd", "export", "--no-progress", image, "-")
        with (
            tempfile.TemporaryFile() as stderr_file,
            subprocess.Popen(
                self._line(command), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr_file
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
                stderr_file.seek(0)
                raise _failure(command, "read a disk", stderr_file.read().decode(errors="replace"), expected=False)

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
        # The other tools time out by themselves when Ceph is unreachable, and may legitimately run for hours.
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
        pools = self.query("ceph", "osd", "pool", "ls", "detail", purpose="ask Ceph for its pools")
        return any("full" in pool["flags_names"].split(",") for pool in pools if pool["pool_name"] == self.pool)


def _failure(command: Sequence[str | Path], purpose: str, stderr_text: str, *, expected: bool) -> Exception:
    unreachable = any(sign in stderr_text for sign in UNREACHABLE)
    refusal = CephError(purpose, stderr_text)
    level = logging.DEBUG if expected and refusal.missing and not unreachable else logging.WARNING
    LOG.log(level, "%s: %s", " ".join(map(str, command)), stderr_text.strip())
    return HypervisorUnavailable("Ceph does not answer, or rejects this host's login.") if unreachable else refusal
