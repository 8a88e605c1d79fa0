"""Writes the config drive: a CD labelled `config-2` from which cloud-init and similar tools read a guest's metadata."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from wharfinger.common.guest import metadata_documents
from wharfinger.common.model import GuestSpec
from wharfinger.drivers import programs

# Some readers look for the newest dated folder that they know, others for `latest`.
VERSIONS = {"openstack": ("2018-08-27", "latest"), "ec2": ("2009-04-04", "latest")}


def write(path: Path, server_id: str, spec: GuestSpec) -> None:
    """Write the ISO image. Temporary files, which contain secrets, stay in the folder of `path`."""
    with tempfile.TemporaryDirectory(dir=path.parent) as tree:
        lay_out(Path(tree), metadata_documents.files(server_id, spec), spec)
        command = ["xorriso", "-as", "mkisofs", "-quiet", "-r", "-J", "-V", "config-2", "-o", f"../{path.name}", "."]
        programs.run(command, folder=Path(tree), purpose="write the config drive")


def lay_out(tree: Path, openstack_files: Mapping[str, bytes], spec: GuestSpec) -> None:
    ec2_files = {"meta-data.json": json.dumps(metadata_documents.ec2_metadata(spec)).encode()}
    if spec.user_data is not None:
        ec2_files["user-data"] = spec.user_data
    for form, contents in (("openstack", openstack_files), ("ec2", ec2_files)):
        for version in VERSIONS[form]:
            folder = tree / form / version
            folder.mkdir(parents=True)
            for name, content in contents.items():
                (folder / name).write_bytes(content)
