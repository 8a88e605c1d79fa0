"""A stand-in for a Windows host: the folder in which modules/Hyper-V keeps its state.

| path | meaning |
| --- | --- |
| `vms/ID`, `jobs/ID` | a VM, and a live migration of it |
| `switches/NAME` | a virtual switch |
| `boot` | dated at the host's boot |
| `off`, `unreachable`, `no-migration` | the management service is stopped; no new session opens; migration is off |
| `fail/CMDLET`, `hold/Move-VM` | while it exists, that cmdlet fails or waits |
| `disk/` | the driver's `path` |
"""

import contextlib
import json
import os
import time
from pathlib import Path

from tests.hyperv import powershell

SWITCH = "External"


class StandIn:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "disk"
        for name in ("vms", "jobs", "ended", "switches", "fail", "hold", "drafts"):
            (folder / name).mkdir(parents=True)
        (folder / "switches" / SWITCH).touch()
        self._boot(time.time() - 60)

    def options(self):
        return {
            "address": self.folder.name,
            "path": self.root,
            "transport": "command",
            "command": powershell.command_for(self.folder.parent),
            "peers": "host*",
            "vswitch_name": SWITCH,
            "vswitch_networks": "any",
            "live_migration": True,
        }

    @contextlib.contextmanager
    def switched(self, switch):
        (self.folder / switch).touch()
        try:
            yield
        finally:
            (self.folder / switch).unlink()

    def vms(self, name=None):
        found = []
        for path in (self.folder / "vms").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.append(json.loads(path.read_text()))
        return [vm for vm in found if name in (None, vm["Name"])]

    def vm(self, name, claim_id=""):
        (vm,) = (vm for vm in self.vms(name) if claim_id in vm["Path"])
        return vm

    def change(self, vm, **fields):
        _rewrite(self.folder / "vms" / vm["Id"], **fields)

    def is_migrating(self):
        return any((self.folder / "jobs").iterdir())

    def cut_power(self):
        for vm in self.vms():
            if vm["State"] != "Saved" and vm["AutomaticStartAction"] == "Nothing":
                self.change(vm, State="Off")
        self._boot(time.time())

    def disks(self, vm):
        return [json.loads(Path(drive["Path"]).read_text()) for drive in vm["Drives"]]

    def write(self, vm, data, disk=0):
        _rewrite(Path(vm["Drives"][disk]["Path"]), Data=data)

    def _boot(self, when):
        (self.folder / "boot").touch()
        os.utime(self.folder / "boot", (when, when))


def _rewrite(path, **fields):
    draft = path.parent.with_name("draft")
    draft.write_text(json.dumps(json.loads(path.read_text()) | fields))
    draft.replace(path)
