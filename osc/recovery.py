"""openstack wharfinger recovery show|pause|resume"""

from argparse import Namespace
from typing import Any

from osc_lib.command import command

from wharfinger.osc import columns
from wharfinger.osc.command import Command

HOST_COLUMNS = {"Host": "name", "Cell": "cell", "State": "state", "Reason": "reason"}
SERVER_COLUMNS = {"ID": "id", "Name": "name", "Priority": "priority", "Step": "step", "Reason": "reason"}


class ShowRecovery(Command, command.Lister):
    """Show what automatic recovery does about each host that is down, or about each server of one host"""

    _summary = ""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "host", metavar="<host>", nargs="?", help="List this host's servers. The host need not be down"
        )
        return parser

    def run(self, parsed_args: Namespace) -> int:
        super().run(parsed_args)
        self.print_note(parsed_args, self._summary)
        return 0

    def take_action(self, parsed_args: Namespace) -> tuple[list[str], list[Any]]:
        recovery = self.client.get("/recovery", host=parsed_args.host)["recovery"]
        self._summary, shown, rows = _summary(recovery), HOST_COLUMNS, recovery["hosts"]
        if parsed_args.host:
            (host,) = rows
            self._summary += f" {host['name']}: {host['reason']}"
            shown, rows = SERVER_COLUMNS, host["servers"]
        return list(shown), [[_cell(row[key]) for key in shown.values()] for row in rows]


class PauseRecovery(Command):
    """Begin no automatic fence or evacuation until recovery is resumed"""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("--reason", metavar="<reason>", help="A note for other operators")
        return parser

    def take_action(self, parsed_args: Namespace) -> None:
        body = {} if parsed_args.reason is None else {"reason": parsed_args.reason}
        print(self.client.post("/recovery/pause", body)["message"], file=self.app.stdout)


class ResumeRecovery(Command):
    """End a pause of automatic recovery"""

    def take_action(self, parsed_args: Namespace) -> None:
        print(self.client.post("/recovery/resume", {})["message"], file=self.app.stdout)


def _cell(value: Any) -> Any:
    return columns.text(value) if isinstance(value, str) else value


def _summary(recovery: Any) -> str:
    text = "Automatic recovery is on" if recovery["enabled"] else "Automatic recovery is off ([recovery] auto_evacuate)"
    if pause := recovery["pause"]:
        reason = f" ({pause['reason']})" if pause["reason"] else ""
        text += f", and user {pause['user_id']} paused it at {pause['paused_at']}{reason}"
    return f"{text}."
