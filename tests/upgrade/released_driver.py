"""A minimal driver, written to the manual and the `drivers/base.py` of release 0.1.0. Never adapt it to later ones."""

import json
from pathlib import Path

from oslo_config import cfg

from wharfinger.common.errors import SetupError
from wharfinger.common.model import Node, Power
from wharfinger.drivers.base import Driver, DriverError, Guest


class MinimalDriver(Driver):
    """Each guest is a file in `[minimal] folder`."""

    @classmethod
    def register(cls, conf):
        conf.register_opt(cfg.StrOpt("folder", default="$state_path/minimal"), "minimal")

    def __init__(self, context):
        super().__init__(context)
        self._folder = Path(context.conf.minimal.folder)
        try:
            self._folder.mkdir(exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot use [minimal] folder: {error}") from error

    def nodes(self):
        inventory = self.context.inventory(vcpus=4, memory_mb=8192, disk_gb=20)
        name = self.context.conf.host
        return [Node(id=self.context.sole_node_id, name=name, hypervisor_type="minimal", inventory=inventory)]

    def guests(self):
        names = (path.name.split("_") for path in self._folder.iterdir())
        return [Guest(server_id=server, claim_id=claim, power=Power(power)) for server, claim, power in names]

    def power(self, guest):
        return next((each.power for each in self.guests() if each.claim_id == guest.claim_id), Power.ABSENT)

    def spawn(self, guest, node_id, spec):
        described = {"name": spec.name, "vcpus": spec.flavor.vcpus, "macs": [vif.mac for vif in spec.vifs]}
        self.destroy(guest, shared_disks=True)
        self._path(guest, Power.RUNNING).write_text(json.dumps(described))

    def rebuild(self, guest, node_id, spec, *, keep_disks, start):
        self.spawn(guest, node_id, spec)
        if not start:
            self.power_off(guest, 0)

    def destroy(self, guest, *, shared_disks):
        self._path(guest, self.power(guest)).unlink(missing_ok=True)

    def power_on(self, guest):
        self._set_power(guest, Power.RUNNING)

    def power_off(self, guest, grace_seconds):
        self._set_power(guest, Power.STOPPED)

    def _set_power(self, guest, power):
        if (before := self.power(guest)) is Power.ABSENT:
            raise DriverError("The guest is not on its host.")
        self._path(guest, before).rename(self._path(guest, power))

    def _path(self, guest, power):
        return self._folder / f"{guest.server_id}_{guest.claim_id}_{power}"
