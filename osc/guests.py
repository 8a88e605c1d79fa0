"""openstack wharfinger guest keep, and guest remove"""

from argparse import ArgumentParser, Namespace

from osc_lib.exceptions import CommandError

from wharfinger.osc import columns
from wharfinger.osc.client import ApiError
from wharfinger.osc.command import Command


class _ResolveGuest(Command):
    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument("host", metavar="<host>", help="The host that has the guest")
        parser.add_argument("servers", metavar="<server-id>", nargs="+", help="The server's ID, as the audit shows it")
        parser.add_argument("--claim", metavar="<claim-id>", help="Which guest, if the host has two of one server")
        return parser

    def _resolve(self, path: str, arguments: Namespace, **more: object) -> None:
        given = {"host": arguments.host, "claim_id": arguments.claim, **more}
        body = {name: value for name, value in given.items() if value is not None}
        refused = 0
        for server_id in arguments.servers:
            try:
                message = self.client.post(path, {**body, "server_id": server_id})["message"]
            except ApiError as error:
                if len(arguments.servers) == 1 or error.status not in (404, 409):
                    raise
                refused += 1
                print(f"{server_id}: {error}", file=self.app.stderr)
            else:
                print(f"{server_id}: {columns.printable(message)}", file=self.app.stdout)
        if refused:
            raise CommandError(f"Of {len(arguments.servers)} guests, {refused} could not be resolved.")


class KeepGuest(_ResolveGuest):
    """Keep a guest that the database has no claim for: give it a claim, and make it its server's guest again"""

    def get_parser(self, prog_name: str) -> ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument("--replace", action="store_true", help="Destroy any other guest that the server has")
        parser.add_argument(
            "--user",
            metavar="<user>",
            help="The owner, if the server is not in the database (name or ID; default: you)",
        )
        return parser

    def take_action(self, parsed_args: Namespace) -> None:
        owner_id = self.names.user(parsed_args.user) if parsed_args.user else None
        self._resolve("/guests/keep", parsed_args, replace=parsed_args.replace, owner_id=owner_id)


class RemoveGuest(_ResolveGuest):
    """Destroy a guest that has no claim, with its disks"""

    def take_action(self, parsed_args: Namespace) -> None:
        self._resolve("/guests/remove", parsed_args)
