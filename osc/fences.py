"""openstack wharfinger host fence, and fence list|show"""

import shlex
from argparse import Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.client import segment
from wharfinger.osc.command import Command
from wharfinger.osc.watch import watch

# An exit status that differs from 1 (the command failed) and 2 (usage error).
NOT_FENCED = 3
FIELDS = {
    "ID": "id",
    "Host": "host",
    "Status": "status",
    "In Force": "in_force",
    "Automatic": "automatic",
    "Started": "started_at",
    "Finished": "finished_at",
    "Reason": "reason",
    "Cause": "cause",
}
DETAILS = FIELDS | {"Power-off Sent": "sent_at", "Read Off": "off_at", "User": "user_id", "Request": "request_id"}
PROGRESS = {
    "pending": "reading its power",
    "powering-off": "powering it off",
    "verifying": "the power is off; waiting for its heartbeats to stop",
}


class _Report(Command, command.ShowOne):
    """Prints a fence, and then what it means."""

    _fence: Any

    def run(self, parsed_args: Namespace) -> int:
        super().run(parsed_args)
        self.print_note(parsed_args, columns.printable(_summary(self._fence)))
        return NOT_FENCED if self._fence["finished_at"] and self._fence["status"] != "confirmed" else 0

    def report(self, fence: Any, *, wait: bool) -> tuple[list[str], list[Any]]:
        self._fence = watch(self.client, "fence", fence, _progress_line, self.app.stderr) if wait else fence
        return list(DETAILS), _row(self._fence, DETAILS)


class FenceHost(_Report):
    """Cut a host's power through its fence device, and force the host down once the device reads off"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("host", metavar="<host>", help="The host, as the compute service list names it")
        parser.add_argument("--reason", metavar="<reason>", help="A note to keep with the fence")
        parser.add_argument("--no-wait", action="store_true", help="Do not wait for the result")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        body = {"host": parsed_args.host} | ({"reason": parsed_args.reason} if parsed_args.reason else {})
        return self.report(self.client.post("/fences", body)["fence"], wait=not parsed_args.no_wait)


class ShowFence(_Report):
    """Show a fence"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("fence", metavar="<fence>", help="A fence's ID, or a host for its latest fence")
        parser.add_argument("--wait", action="store_true", help="Show progress until the fence has ended")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        return self.report(self.client.get(f"/fences/{segment(parsed_args.fence)}")["fence"], wait=parsed_args.wait)


class ListFences(Command, command.Lister):
    """List fences, the latest first"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--host", metavar="<host>", help="List only the fences of this host")
        return parser

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        fences = self.client.get("/fences", host=parsed_args.host)["fences"]
        return list(FIELDS), [_row(fence, FIELDS) for fence in fences]


def _row(fence: Any, fields: dict[str, str]) -> list[Any]:
    return [fence[key] if isinstance(fence[key], bool) else columns.text(fence[key]) for key in fields.values()]


def _progress_line(fence: Any) -> str:
    error = f" ({fence['cause']})" if fence["cause"] and not fence["finished_at"] else ""
    return columns.printable(f"{fence['host']}: {PROGRESS.get(fence['status'], fence['status'])}{error}")


def _summary(fence: Any) -> str:
    host, quoted = fence["host"], shlex.quote(fence["host"])
    if not fence["finished_at"]:
        return f"The fence of {host} has not ended: see `openstack wharfinger fence show --wait {fence['id']}`."
    if fence["status"] != "confirmed":
        return f"Host {host} is not fenced, and its guests may be running. {fence['cause']}"
    if not fence["in_force"]:
        return f"Host {host} was fenced, but this fence is no longer in force."
    return (
        f"Host {host} is fenced and forced down. Unless automatic recovery moves its servers, run: "
        f"`openstack wharfinger host evacuate {quoted}`. "
        f"To use it again, power it on, and then: `openstack compute service set --up {quoted} nova-compute`."
    )
