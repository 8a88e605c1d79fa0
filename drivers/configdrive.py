"""The config drive: a CD labelled `config-2` from which cloud-init and its kind read what a guest should know."""

import tempfile
from pathlib import Path

from wharfinger.common import guest_data
from wharfinger.common.model import GuestSpec
from wharfinger.drivers import programs

# Some readers look for the newest dated folder that they know, others for `latest`.
VERSIONS = ("2018-08-27", "latest")


def write(path: Path, server_id: str, spec: GuestSpec) -> None:
    """Write the ISO image. Its secrets are laid out in no folder but that of `path`."""
    with tempfile.TemporaryDirectory(dir=path.parent) as tree:
        contents = guest_data.files(server_id, spec)
        for version in VERSIONS:
            folder = Path(tree, "openstack", version)
            folder.mkdir(parents=True)
            for name, content in contents.items():
                (folder / name).write_bytes(content)
        command = ["xorriso", "-as", "mkisofs", "-quiet", "-r", "-J", "-V", "config-2", "-o", f"../{path.name}", "."]
        programs.run(command, folder=Path(tree), purpose="write the config drive")
