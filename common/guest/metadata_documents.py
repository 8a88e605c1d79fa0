"""A guest's metadata in OpenStack's format, for config drives and the metadata service."""

import base64
import json
import os

from wharfinger.common.guest.disks import disk_tags
from wharfinger.common.guest.network_data import network_data
from wharfinger.common.model import GuestSpec

# Versions are dates, so they compare as text, and `latest` is the greatest.
VERSIONS = (
    "2012-08-10", "2013-04-04", "2013-10-17", "2015-10-15", "2016-06-30", "2016-10-06", "2017-02-22", "2018-08-27",
    "2020-10-14", "2025-04-04", "latest",
)  # fmt: skip
META_DATA, USER_DATA, PASSWORD = "meta_data.json", "user_data", "password"
VENDOR_DATA, NETWORK_DATA, VENDOR_DATA2 = "vendor_data.json", "network_data.json", "vendor_data2.json"
# The folder of the injected files. It is beside the folders of the versions.
CONTENT = "content"

# The first version that has each file, in the order in which a folder lists them.
FILES_SINCE = {
    META_DATA: "2012-08-10",
    USER_DATA: "2012-08-10",
    PASSWORD: "2013-04-04",
    VENDOR_DATA: "2013-10-17",
    NETWORK_DATA: "2015-10-15",
    VENDOR_DATA2: "2016-10-06",
}
# The fields of meta_data.json and of its devices that the first version lacks.
_FIELDS_SINCE = {
    "random_seed": "2013-04-04",
    "project_id": "2015-10-15",
    "devices": "2016-06-30",
    "vf_trusted": "2018-08-27",
    "dedicated_cpus": "2020-10-14",
}


def files(server_id: str, spec: GuestSpec, version: str = "latest") -> dict[str, bytes]:
    """The files of one version, by name. The stored password is not among them, since only the service has it."""
    version = spec.metadata_version(version)
    contents = {
        META_DATA: json.dumps(_meta_data(server_id, spec, version)).encode(),
        USER_DATA: spec.user_data,
        VENDOR_DATA: spec.operator_data.vendor_data,
        NETWORK_DATA: json.dumps(network_data(spec.vifs)).encode(),
        VENDOR_DATA2: spec.operator_data.vendor_data2,
    }
    return {name: data for name, data in contents.items() if data is not None and version >= FILES_SINCE[name]}


def injected_contents(spec: GuestSpec) -> dict[str, bytes]:
    """The files of the folder CONTENT. They are numbered, so a path that a user chose is only ever text in JSON."""
    return {f"{number:04}": file.contents for number, file in enumerate(spec.files)}


def _meta_data(server_id: str, spec: GuestSpec, version: str) -> dict[str, object]:
    document: dict[str, object] = {
        "uuid": server_id,
        "name": spec.name,
        "hostname": spec.full_hostname,
        "project_id": spec.project_id,
        "availability_zone": spec.availability_zone,
        "launch_index": spec.launch_index,
        "devices": [_as_of(version, device) for device in _tagged_devices(spec)],
        # No guest has pinned CPUs.
        "dedicated_cpus": [],
        "random_seed": base64.b64encode(os.urandom(512)).decode(),
    }
    if spec.metadata:
        document["meta"] = spec.metadata
    if spec.files:
        document["files"] = [
            {"path": file.path, "content_path": f"/{CONTENT}/{name}"}
            for file, name in zip(spec.files, injected_contents(spec), strict=True)
        ]
    if key := spec.keypair:
        document["public_keys"] = {key.name: key.public_key}
        document["keys"] = [{"name": key.name, "type": key.type, "data": key.public_key}]
    if spec.admin_password:
        document["admin_pass"] = spec.admin_password
    return _as_of(version, document)


def _as_of(version: str, fields: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in fields.items() if version >= _FIELDS_SINCE.get(name, "")}


def _tagged_devices(spec: GuestSpec) -> list[dict[str, object]]:
    """A guest finds each device by MAC address or serial number. Unlike a bus address, these survive a migration."""
    nics: list[dict[str, object]] = [
        {"type": "nic", "mac": vif.mac, "vf_trusted": False, "tags": [vif.tag]} for vif in spec.vifs if vif.tag
    ]
    disks: list[dict[str, object]] = [
        {"type": "disk", "serial": serial, "tags": [tag]} for serial, tag in disk_tags(spec).items()
    ]
    return [{**device, "bus": "none", "address": "none"} for device in (*nics, *disks)]
