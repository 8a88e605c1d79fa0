"""The end of a guest's console log.

At its `max_size`, virtlogd renames the log to `console.log.0` and starts a file that only root can read. libvirtd then
reads it for us, as a volume of a storage pool that lasts for the one call.
"""

import contextlib
import itertools
import uuid
import xml.etree.ElementTree as ET
from collections.abc import Callable
from pathlib import Path

import libvirt

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.domain.elements import add
from wharfinger.drivers.libvirt.storage import local

# Given a file, an offset and a length.
Reader = Callable[[Path, int, int], bytes]


def tail(log: Path, max_bytes: int, read_as_root: Reader) -> str:
    if not log.parent.exists():
        raise DriverError("The guest is not on its host.")
    data = b""
    for path in itertools.chain([log], (Path(f"{log}.{number}") for number in itertools.count())):
        try:
            size = path.stat().st_size
            if length := min(size, max_bytes - len(data)):
                data = _read(path, size - length, length, read_as_root) + data
        except FileNotFoundError:
            break
        if len(data) >= max_bytes:
            break
    return data.decode(errors="replace").replace("\r\n", "\n")


def read_through_libvirt(api: libvirt.virConnect, path: Path, offset: int, length: int) -> bytes:
    with contextlib.ExitStack() as stack:
        folder = path.with_name(f"reading-{uuid.uuid4()}")
        folder.mkdir(local.FOLDER_MODE)
        stack.callback(local.remove_folder, folder)
        # A new pool guesses the format of its files. It must see an empty one, and not what a guest has written.
        volume = local.create_file(folder / "log")
        described = ET.Element("pool", type="dir")
        add(described, "name", f"wharfinger-{folder.name}")
        add(add(described, "target"), "path", str(folder))
        pool = api.storagePoolCreateXML(ET.tostring(described, encoding="unicode"))
        stack.callback(pool.destroy)
        volume.unlink()
        volume.symlink_to(path)
        stream, chunks = api.newStream(), []
        pool.storageVolLookupByName(volume.name).download(stream, offset, length)
        while chunk := stream.recv(length):
            chunks.append(chunk)
        stream.finish()
        return b"".join(chunks)


def _read(path: Path, offset: int, length: int, read_as_root: Reader) -> bytes:
    try:
        with path.open("rb") as log:
            log.seek(offset)
            return log.read(length)
    except PermissionError:
        return read_as_root(path, offset, length)
