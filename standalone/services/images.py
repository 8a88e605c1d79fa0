"""Images and their data.

An image is active when its record has a size, and that is committed only after the data is whole on disk. An upload
in progress is known only in memory, so after a crash the image is queued again.
"""

import contextlib
import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from oslo_utils.imageutils import format_inspector

from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services.records import DeletedImage, Image, timestamp
from wharfinger.standalone.services.store import Store

CHUNK_BYTES = 1 << 20


def not_found(image_id: str) -> HttpError:
    return HttpError(404, f"No image found with ID {image_id}.")


class Images:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._folder = store.folder / "images"
        self._saving: set[str] = set()
        self._folder.mkdir(exist_ok=True)
        active = {image.id for image in store.all(Image) if image.size is not None}
        for path in self._folder.iterdir():
            if path.name not in active:
                path.unlink()

    def status(self, image: Image) -> str:
        if image.size is not None:
            return "active"
        return "saving" if image.id in self._saving else "queued"

    def require(self, image_id: str) -> Image:
        if image := self.store.get(Image, image_id):
            return image
        raise not_found(image_id)

    def create(self, image: Image) -> Image:
        with self.store.change() as change:
            if self.store.get(Image, image.id) or self.store.get(DeletedImage, image.id):
                raise HttpError(409, f"The image ID {image.id} has been used already.")
            return change.put(image)

    def update(self, image_id: str, edit: Callable[[Image], Image]) -> Image:
        with self.store.change() as change:
            return change.put(msgspec.structs.replace(edit(self.require(image_id)), updated_at=timestamp()))

    def delete(self, image_id: str) -> None:
        """A download that has begun goes on to its end, since it has the file open."""
        with self.store.change() as change:
            image = self.require(image_id)
            if image.protected:
                raise HttpError(403, f"Image {image_id} is protected, and cannot be deleted.")
            change.drop(image)
            change.put(DeletedImage(id=image_id))
        (self._folder / image.id).unlink(missing_ok=True)

    def open(self, image: Image) -> BinaryIO:
        try:
            return (self._folder / image.id).open("rb")
        except FileNotFoundError:
            raise not_found(image.id) from None

    def upload(self, image_id: str, chunks: Iterable[bytes]) -> Image:
        """If `chunks` raises, nothing is kept, and the image is queued again."""
        with self._exclusive_upload(image_id) as path:
            try:
                facts = _write(path, chunks)
                facts["virtual_size"] = _virtual_size(path, self.store.get(Image, image_id))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise HttpError(413, "The image service's disk is full.") from error
                raise
            with self.store.change() as change:
                if not (image := self.store.get(Image, image_id)):
                    raise HttpError(410, f"Image {image_id} was deleted during the upload.")
                return change.put(msgspec.structs.replace(image, updated_at=timestamp(), **facts))

    @contextlib.contextmanager
    def _exclusive_upload(self, image_id: str) -> Iterator[Path]:
        with self.store.change():
            image = self.require(image_id)
            if (status := self.status(image)) != "queued":
                raise HttpError(409, f"Image {image_id} is {status}: only a queued image takes data.")
            if not (image.disk_format and image.container_format):
                raise HttpError(400, "Set disk_format and container_format before uploading data.")
            self._saving.add(image.id)
        path = self._folder / image.id
        try:
            yield path
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        finally:
            self._saving.remove(image.id)


def _write(path: Path, chunks: Iterable[bytes]) -> dict[str, Any]:
    sha512, md5 = hashlib.sha512(), hashlib.md5(usedforsecurity=False)
    with path.open("wb") as file:
        for chunk in chunks:
            file.write(chunk)
            sha512.update(chunk)
            md5.update(chunk)
        file.flush()
        os.fsync(file.fileno())
        size = file.tell()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
    return {"size": size, "checksum": md5.hexdigest(), "os_hash_value": sha512.hexdigest()}


def _virtual_size(path: Path, image: Image | None) -> int | None:
    """Only for qcow2, the usual format in which it differs from the size."""
    with contextlib.suppress(format_inspector.ImageFormatError):
        if image and image.disk_format == "qcow2":
            return int(format_inspector.QcowInspector.from_file(str(path)).virtual_size)
    return None
