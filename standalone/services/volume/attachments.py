"""Attachments, which move their volume through the statuses reserved, attaching and in-use, as in Cinder."""

from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Id
from wharfinger.standalone.services import web
from wharfinger.standalone.services.records import Attachment, Volume, new_id, precise_timestamp
from wharfinger.standalone.services.volume.volumes import Volumes, can_see, changed, require_status, require_writer


class Connector(msgspec.Struct):
    host: web.Text | None = None
    mountpoint: web.Text | None = None
    mode: Literal["rw", "ro"] | None = None


class NewAttachment(msgspec.Struct):
    volume_uuid: str
    instance_uuid: Id | None = None
    connector: dict[str, Any] | None = None
    mode: Literal["rw", "ro", "null"] | None = None


class Attachments:
    def __init__(self, volumes: Volumes) -> None:
        self._volumes = volumes
        self._store = volumes.store

    def require(self, caller: Caller, attachment_id: str) -> tuple[Volume, Attachment]:
        volume = self._store.get(Volume, self._store.holder((Attachment, attachment_id)))
        if volume and can_see(caller, volume):
            for attachment in volume.attachments:
                if attachment.id == attachment_id:
                    return volume, attachment
        raise HttpError(404, f"Volume attachment {attachment_id} could not be found.")

    def create(self, caller: Caller, new: NewAttachment) -> Attachment:
        with self._store.change() as change:
            volume = self._volumes.require(caller, Volume, new.volume_uuid)
            require_writer(caller)
            # A server that moves has two attachments of its volume.
            is_moving = new.instance_uuid and any(each.instance == new.instance_uuid for each in volume.attachments)
            usual = ("available", "in-use") if volume.multiattach else ("available",)
            require_status(volume, "reserved", *(("in-use", "reserved") if is_moving else usual))
            attachment = Attachment(
                id=new_id(),
                volume_id=volume.id,
                instance=new.instance_uuid,
                attach_mode="ro" if volume.read_only else new.mode or "null",
            )
            status = "reserved" if volume.status in usual else volume.status
            if new.connector:
                attachment, status = _connected(attachment, new.connector), "attaching"
            change.put(changed(volume, status=status, attachments=(*volume.attachments, attachment)))
        return attachment

    def connect(self, caller: Caller, attachment_id: str, connector: dict[str, Any]) -> Attachment:
        return self._update(caller, attachment_id, "attaching", lambda attachment: _connected(attachment, connector))

    def complete(self, caller: Caller, attachment_id: str) -> None:
        self._update(caller, attachment_id, "in-use", lambda attachment: replace(attachment, status="attached"))

    def delete(self, caller: Caller, attachment_id: str) -> Volume:
        with self._store.change() as change:
            volume, _ = self.require(caller, attachment_id)
            require_writer(caller)
            others = tuple(each for each in volume.attachments if each.id != attachment_id)
            # The most advanced status is also the first in the alphabet.
            status = min((each.status for each in others), default="available")
            return change.put(changed(volume, status="in-use" if status == "attached" else status, attachments=others))

    def _update(
        self, caller: Caller, attachment_id: str, volume_status: str, edit: Callable[[Attachment], Attachment]
    ) -> Attachment:
        with self._store.change() as change:
            volume, old = self.require(caller, attachment_id)
            require_writer(caller)
            new = edit(old)
            attachments = tuple(new if each is old else each for each in volume.attachments)
            change.put(changed(volume, status=volume_status, attachments=attachments))
        return new


def _connected(attachment: Attachment, fields: dict[str, Any]) -> Attachment:
    connector = web.parse(fields, Connector)
    return replace(
        attachment,
        status="attaching",
        host=connector.host or "",
        mountpoint=connector.mountpoint or "na",
        attach_mode=connector.mode or "rw" if attachment.attach_mode == "null" else attachment.attach_mode,
        attached_at=precise_timestamp(),
    )
