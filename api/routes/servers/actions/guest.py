"""Server actions that do not move the guest: power, rescue, crash dumps, network data and the console log."""

import dataclasses
import re

import sqlalchemy as sa

from wharfinger.api import host_calls
from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported
from wharfinger.api.routes.servers.host_check import HostCheck
from wharfinger.api.routing import Document, command_action, server_action
from wharfinger.api.server_changes import new_id, submit, with_devices, with_locked_server
from wharfinger.api.server_inputs import choose_password, is_volume_snapshot, shown_password
from wharfinger.api.validation.checks import Choice, Integer, Nullable, null
from wharfinger.api.validation.field_types import TEXT, UUID
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.api.versions import since, until
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.refusals import NeedsRescueImage
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError
from wharfinger.common.properties import RESCUE_BUS
from wharfinger.common.protocol.messages import GuestInfoKind

# Escape sequences from a guest must not reach the user's terminal.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

REBOOT = wrapped("type", Choice(("HARD", "Hard", "hard", "SOFT", "Soft", "soft")))


class RescueBody(Object):
    admin_password = Field(TEXT, name="adminPass")
    rescue_image_ref = Field(UUID)


class ConsoleBody(Object):
    length = Field(Nullable(Integer(-1)))


def reboot(call: Call, reboot_type: str) -> None:
    submit(call, commands.HardReboot() if reboot_type.upper() == "HARD" else commands.SoftReboot())


def rescue(call: Call, body: RescueBody | None) -> Document:
    password, image_id = choose_password(body.admin_password if body else None), body.rescue_image_ref if body else None
    if call.server.image.on_volume and until("2.86").covers(call.version):
        raise NeedsRescueImage
    image = call.backend.images.get(call.token, image_id) if image_id else None
    if image and is_volume_snapshot(image):
        raise HttpError(400, "A server cannot be rescued with an image whose block_device_mapping has all its data.")
    # The host has already built all else that the server's own image asks for.
    to_check = image or (call.server.image if RESCUE_BUS.of(call.server.image.properties) else None)
    host_check = HostCheck.of_rescue(call, to_check) if to_check else None

    def work(locked: LockedServer, _: sa.Connection) -> None:
        locked.accept(commands.Rescue(image=image, admin_password=password), new_id())
        if host_check:
            host_check.enforce(locked.server)

    with_locked_server(call, work)
    return shown_password(call, password)


def trigger_crash_dump(call: Call, _: None) -> None:
    submit(call, commands.TriggerCrashDump())


def inject_network_info(call: Call) -> None:
    """No driver writes into a guest, so this only refreshes the network data in the metadata service."""
    with_devices(call, lambda devices: devices.refresh_ports(), "injectNetworkInfo")


def console_output(call: Call, body: ConsoleBody) -> Document:
    text = host_calls.read(call, GuestInfoKind.CONSOLE).console
    if text is None:
        NotSupported("the console log of this kind of server")(call)
    return {"output": _last_lines(CONTROL_CHARACTERS.sub("", text), body.length)}


def _last_lines(text: str, count: int | None) -> str:
    if count is None or count < 0:
        return text
    return "\n".join(text.removesuffix("\n").split("\n")[-count:]) if count else ""


ROUTES = [
    command_action("os-stop", commands.Stop(), "os_compute_api:servers:stop"),
    command_action("os-start", commands.Start(), "os_compute_api:servers:start"),
    command_action("pause", commands.Pause(), "os_compute_api:os-pause-server:pause"),
    command_action("unpause", commands.Unpause(), "os_compute_api:os-pause-server:unpause"),
    command_action("suspend", commands.Suspend(), "os_compute_api:os-suspend-server:suspend"),
    command_action("resume", commands.Resume(), "os_compute_api:os-suspend-server:resume"),
    command_action("unrescue", commands.Unrescue(), "os_compute_api:os-unrescue"),
    server_action("injectNetworkInfo", inject_network_info, "os_compute_api:os-admin-actions:inject_network_info"),
    server_action("reboot", reboot, "os_compute_api:servers:reboot", REBOOT),
    server_action("rescue", rescue, "os_compute_api:os-rescue", Nullable(RescueBody), status=200),
    dataclasses.replace(
        server_action("trigger_crash_dump", trigger_crash_dump, "os_compute_api:servers:trigger_crash_dump", null),
        versions=since("2.17"),
    ),
    server_action(
        "os-getConsoleOutput",
        console_output,
        "os_compute_api:os-console-output",
        ConsoleBody,
        status=200,
        lockable=False,
        rate_limited=False,
    ),
]
