"""Keeping hosts on one machine out of each other's folders, with a mount namespace for each. It needs root.

A thread can have a mount namespace of its own, which the threads and processes that it starts inherit. So a call
in the namespace confines all that it starts: the driver with its servers and programs, and libvirtd with its QEMUs.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
MS_RDONLY, MS_REC, MS_SLAVE, MNT_DETACH = 0x1, 0x4000, 0x80000, 0x2
LIBC = ctypes.CDLL(None, use_errno=True)


class MountNamespace:
    """If the machine does not allow mount namespaces, this confines nothing, and `is_isolated` is false."""

    def __init__(self) -> None:
        try:
            with _restoring_namespace():
                self._namespace: int | None = _new_namespace()
        except PermissionError:
            self._namespace = None

    @property
    def is_isolated(self) -> bool:
        return self._namespace is not None

    def run(self, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> T:
        if self._namespace is None:
            return function(*arguments, **options)
        with _restoring_namespace():
            _enter(self._namespace)
            return function(*arguments, **options)

    def hide(self, folder: Path) -> None:
        """Make the folder empty and read-only in this namespace."""
        if self.is_isolated:
            self._mount(folder, MS_RDONLY, b"size=4k")

    def shrink(self, folder: Path, kib: int) -> None:
        """Mount a new file system of that size on the folder, until `reveal`."""
        self._mount(folder, 0, f"size={kib}k,mode=1777".encode())

    def reveal(self, folder: Path) -> None:
        if self.is_isolated:
            self.run(_call, "umount2", os.fsencode(folder), MNT_DETACH)

    def close(self) -> None:
        if self._namespace is not None:
            os.close(self._namespace)
            self._namespace = None

    def _mount(self, folder: Path, flags: int, options: bytes) -> None:
        assert self.is_isolated
        self.run(_call, "mount", b"none", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(flags), options)


class Confined:
    """A proxy that calls an object's methods in a mount namespace."""

    def __init__(self, mounts: MountNamespace, inner: object) -> None:
        self._mounts = mounts
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.inner, name)
        return functools.partial(self._mounts.run, value) if callable(value) else value


def _new_namespace() -> int:
    _call("unshare", CLONE_NEWNS)
    # Nothing that is mounted here shows outside.
    _call("mount", None, b"/", None, ctypes.c_ulong(MS_REC | MS_SLAVE), None)
    return _own_namespace()


def _own_namespace() -> int:
    return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)


def _enter(namespace: int) -> None:
    folder = os.getcwd()
    _call("unshare", CLONE_FS)
    _call("setns", namespace, CLONE_NEWNS)
    os.chdir(folder)


@contextlib.contextmanager
def _restoring_namespace() -> Iterator[None]:
    outside = _own_namespace()
    try:
        yield
    finally:
        if os.fstat(outside).st_ino != os.stat("/proc/thread-self/ns/mnt").st_ino:
            _enter(outside)
        os.close(outside)


def _call(name: str, *arguments: object) -> None:
    if getattr(LIBC, name)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


@contextlib.contextmanager
def without_roots_access() -> Iterator[None]:
    """This thread then opens only the files whose modes allow it."""
    version_3, override_and_read_search = 0x20080522, 0b110
    header, sets = (ctypes.c_uint32 * 2)(version_3, 0), (ctypes.c_uint32 * 6)()
    _call("capget", header, sets)
    effective = sets[0]
    sets[0] &= ~override_and_read_search
    _call("capset", header, sets)
    try:
        yield
    finally:
        sets[0] = effective
        _call("capset", header, sets)
