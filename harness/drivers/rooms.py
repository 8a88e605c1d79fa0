"""Keeping hosts on one machine out of each other's folders, with a mount namespace for each. It needs root.

A thread can have a mount namespace of its own, which the threads and processes that it starts inherit. So whatever is
called in a room is confined: the driver with its servers and programs, and libvirtd with its QEMUs.
"""

import contextlib
import ctypes
import functools
import os

CLONE_FS, CLONE_NEWNS = 0x200, 0x20000
MS_RDONLY, MS_REC, MS_SLAVE, MNT_DETACH = 0x1, 0x4000, 0x80000, 0x2
LIBC = ctypes.CDLL(None, use_errno=True)


class Room:
    """Where the machine allows no mount namespace, it confines nothing, and `has_walls` is false."""

    def __init__(self):
        try:
            with _coming_back():
                self._namespace = _new_namespace()
        except PermissionError:
            self._namespace = None

    @property
    def has_walls(self):
        return self._namespace is not None

    def run(self, function, *arguments, **options):
        if not self.has_walls:
            return function(*arguments, **options)
        with _coming_back():
            _enter(self._namespace)
            return function(*arguments, **options)

    def hide(self, folder):
        """In this room it is empty and read-only from now on."""
        if self.has_walls:
            self._mount(folder, MS_RDONLY, b"size=4k")

    def shrink(self, folder, kib):
        """In this room it is a new file system of that size, until `reveal`."""
        self._mount(folder, 0, f"size={kib}k,mode=1777".encode())

    def reveal(self, folder):
        if self.has_walls:
            self.run(_call, "umount2", os.fsencode(folder), MNT_DETACH)

    def close(self):
        if self.has_walls:
            os.close(self._namespace)
            self._namespace = None

    def _mount(self, folder, flags, options):
        assert self.has_walls
        self.run(_call, "mount", b"none", os.fsencode(folder), b"tmpfs", ctypes.c_ulong(flags), options)


class Confined:
    """Stands for an object, whose methods it calls in a room."""

    def __init__(self, room, inner):
        self._room = room
        self.inner = inner

    def __getattr__(self, name):
        value = getattr(self.inner, name)
        return functools.partial(self._room.run, value) if callable(value) else value


def _new_namespace():
    _call("unshare", CLONE_NEWNS)
    # Nothing that is mounted here shows outside.
    _call("mount", None, b"/", None, ctypes.c_ulong(MS_REC | MS_SLAVE), None)
    return _own_namespace()


def _own_namespace():
    return os.open("/proc/thread-self/ns/mnt", os.O_RDONLY)


def _enter(namespace):
    folder = os.getcwd()
    _call("unshare", CLONE_FS)
    _call("setns", namespace, CLONE_NEWNS)
    os.chdir(folder)


@contextlib.contextmanager
def _coming_back():
    outside = _own_namespace()
    try:
        yield
    finally:
        if os.fstat(outside).st_ino != os.stat("/proc/thread-self/ns/mnt").st_ino:
            _enter(outside)
        os.close(outside)


def _call(name, *arguments):
    if getattr(LIBC, name)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")


@contextlib.contextmanager
def without_roots_access():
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
