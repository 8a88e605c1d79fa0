"""A hypervisor made of files, so that its state outlives its daemon and a test can read and steer it.

Under `[fake] path`:

    guests/SERVER.json   exists while anything of that guest is on the host
    inventory.json       optional totals by resource class
    fail/STEP            that step fails, after doing part of its work
    hold/STEP            that step waits
    fail/fence           the host's fence device fails; with hold/fence, it does not answer
    off                  the host is powered off
    cut                  the host sends and hears nothing on its bus

A guest's disks are one small file under `[DEFAULT] instances_path`. Moves and snapshots carry what is written to it.
"""

from wharfinger.drivers.fake.driver import FakeDriver

__all__ = ["FakeDriver"]
