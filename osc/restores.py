"""openstack wharfinger restore begin, and restore end"""

from argparse import Namespace

from wharfinger.osc.command import Command


class BeginRestore(Command):
    """Declare that the API database was restored, so that an unclaimed guest on any host quarantines its server"""

    def take_action(self, parsed_args: Namespace) -> None:
        print(self.client.post("/restore/begin", {})["message"], file=self.app.stdout)


class EndRestore(Command):
    """Declare that every host has been compared with the restored database"""

    def take_action(self, parsed_args: Namespace) -> None:
        print(self.client.post("/restore/end", {})["message"], file=self.app.stdout)
