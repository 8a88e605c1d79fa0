"""The contract suite's Hyper-V hosts: stand-ins, or the real ones whose config files WHARFINGER_HYPERV_HOSTS names.

What happens behind the driver's back is done in PowerShell, and so in the same way on both, as far as it can be.
"""

import configparser
import contextlib
import os
from pathlib import Path

import pytest

from harness.drivers.sandbox import Sandbox, new_id
from tests.hyperv.stand_in import StandIn
from wharfinger.drivers.hyperv import script_text
from wharfinger.drivers.hyperv.driver import open_transport
from wharfinger.drivers.hyperv.host import Host

# Hyper-V makes no smaller disk.
SMALLEST_DISK = 3 * 2**20
MOUNTED = """
$path = @(Get-Drive (Find-VM))[0].Path
$disk = Mount-VHD -Path $path -NoDriveLetter -Passthru | Get-Disk
try { %s } finally { Dismount-VHD -Path $path }
"""
# On Windows, a disk's mark is the label of its one volume.
WRITE_LABEL = """
if ($disk.PartitionStyle -ne 'RAW') { $disk | Clear-Disk -RemoveData -RemoveOEM }
$null = Initialize-Disk -Number $disk.Number -PartitionStyle MBR -PassThru | New-Partition -UseMaximumSize |
    Format-Volume -FileSystem NTFS -NewFileSystemLabel $Request.mark
"""
READ_LABEL = "if ($disk.PartitionStyle -eq 'RAW') { '' } else { ($disk | Get-Partition | Get-Volume).FileSystemLabel }"


class AnySandbox(Sandbox):
    name = "hyperv"
    marks = ("real",)

    def __init__(self, folder):
        super().__init__(folder)
        self.blank_image = self.images.add(bytes(SMALLEST_DISK))

    def __enter__(self):
        super().__enter__()
        given = self.driver.context.conf.hyperv
        self.host = Host(open_transport(given), given.address, given.path)
        if self.driver.guests():
            self.__exit__()
            pytest.fail(f"{given.address} has VMs or guests' folders. The suite runs only on an empty host.")
        return self

    def __exit__(self, *error):
        self.host.close()
        super().__exit__(*error)

    def powershell(self, text, **request):
        """It has the driver's library."""
        return self.host.run_text(script_text.wrap_step(text), "do as the test says", **request)

    def traces(self, guest):
        text = """
        $names = @(Get-VM | ForEach-Object Name) + [IO.Directory]::GetFileSystemEntries($Request.root, '*', 1)
        @{ found = @($names -match $Request.server) }
        """
        return self.powershell(text, server=guest.server_id)["found"]

    @contextlib.contextmanager
    def _between(self, before, after, **request):
        self.powershell(before, **request)
        try:
            yield
        finally:
            self.powershell(after, **request)

    def failing_spawns(self):
        """A file takes the place of the images' folder."""
        before = "if ([IO.Directory]::Exists($Images)) { [IO.Directory]::Delete($Images, $true) }; Update-File $Images"
        return self._between(before, "Remove-File $Images")

    def hypervisor_away(self):
        return self._between("Stop-Service -Name vmms -Force", "Start-Service -Name vmms")

    def foreign_guest(self, server_id):
        before = "Start-VM -VM (New-VM -Name $Request.name -MemoryStartupBytes 32MB -NoVHD)"
        after = "$vm = Get-VM | Where-Object Name -EQ $Request.name; Stop-Hard $vm; Remove-VM -VM $vm -Force"
        return self._between(before, after, name=server_id)

    @contextlib.contextmanager
    def neighbour(self, *, shared):
        if shared:
            pytest.skip("Its hosts never share disks.")
        folder = self.folder / new_id()
        folder.mkdir()
        other = self.make_neighbour(folder)
        other.images = self.images
        with other:
            yield other


class HypervStandInSandbox(AnySandbox):
    def __init__(self, folder, hosts_folder=None):
        super().__init__(folder)
        hosts_folder = hosts_folder or folder / "hosts"
        self.machine = StandIn(hosts_folder / f"host{len(list(hosts_folder.glob('*'))) + 1}")
        self._bootable_image = self.images.add(b"boots".ljust(SMALLEST_DISK, b"\0"))

    def make_neighbour(self, folder):
        return HypervStandInSandbox(folder, self.machine.folder.parent)

    def options(self):
        return {"hyperv": self.machine.options()}

    def bootable_spec(self, **fields):
        return self.spec(image=self._bootable_image, **fields)

    def cut_power(self):
        self.machine.cut_power()
        self.restart_daemon()

    def vm(self, guest):
        return self.machine.vm(guest.server_id, guest.claim_id)

    def write(self, guest, mark):
        self.machine.write(self.vm(guest), mark.decode())

    def read(self, guest):
        text = "& (Get-Module Hyper-V) { Get-Data $args[0] } $Request.path"
        return self.powershell(f"$null = Get-VMHost; {text}", path=self.vm(guest)["Drives"][0]["Path"]).encode()


class HypervWindowsSandbox(AnySandbox):
    def __init__(self, folder, files=None):
        super().__init__(folder)
        first, *self._other_files = files or os.environ["WHARFINGER_HYPERV_HOSTS"].split(os.pathsep)
        self._config = configparser.ConfigParser(interpolation=None, default_section="none")
        self._config.read_string(Path(first).read_text(encoding="utf-8-sig"))

    def make_neighbour(self, folder):
        if not self._other_files:
            pytest.skip("WHARFINGER_HYPERV_HOSTS names one host, and this needs two.")
        return HypervWindowsSandbox(folder, self._other_files)

    def options(self):
        return {"hyperv": dict(self._config["hyperv"])}

    def bootable_spec(self, **fields):
        pytest.skip("The suite has no image that boots on Hyper-V.")

    def write(self, guest, mark):
        self.powershell(MOUNTED % WRITE_LABEL, guest=f"{guest.server_id}_{guest.claim_id}", mark=mark.decode())

    def read(self, guest):
        return self.powershell(MOUNTED % READ_LABEL, guest=f"{guest.server_id}_{guest.claim_id}").encode()


HypervSandbox = HypervWindowsSandbox if os.environ.get("WHARFINGER_HYPERV_HOSTS") else HypervStandInSandbox
