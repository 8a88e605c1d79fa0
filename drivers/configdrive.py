"""Writes the config drive: a CD labelled `config-2` from which cloud-init and similar tools read a guest's metadata."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from wharfinger.common.guest import ec2_metadata, metadata_documents
from wharfinger.common.model import GuestSpec
from wharfinger.drivers import programs

# As in Nova, the older versions are left out, since no reader of config drives asks for them.
EC2_VERSIONS = ("2009-04-04", "latest")


def write(path: Path, server_id: str, spec: GuestSpec) -> None:
    """Write the ISO image. Temporary files, which contain secrets, stay in the folder of `path`."""
    with tempfile.TemporaryDirectory(dir=path.parent) as tree:
        lay_out(Path(tree), server_id, spec)
        command = ["xorriso", "-as", "mkisofs", "-quiet", "-r", "-J", "-V", "config-2", "-o", f"../{path.name}", "."]
        programs.run(command, folder=Path(tree), purpose="write the config drive")


def lay_out(tree: Path, server_id: str, spec: GuestSpec, replaced: Mapping[str, bytes] | None = None) -> None:
    """Write the drive's files. `replaced` has a driver's own contents for some of them, by name."""
    for folder, files in _folders(server_id, spec):
        for name, content in files.items():
            (tree / folder).mkdir(parents=True, exist_ok=True)
            (tree / folder / name).write_bytes((replaced or {}).get(name, content))


def _folders(server_id: str, spec: GuestSpec) -> Iterator[tuple[str, Mapping[str, bytes]]]:
    for version in metadata_documents.VERSIONS:
        yield f"openstack/{version}", metadata_documents.files(server_id, spec, version)
    yield f"openstack/{metadata_documents.CONTENT}", metadata_documents.injected_contents(spec)
    for version in EC2_VERSIONS:
        files = {"meta-data.json": json.dumps(ec2_metadata.meta_data(spec, version)).encode()}
        yield f"ec2/{version}", files if spec.user_data is None else files | {"user-data": spec.user_data}
