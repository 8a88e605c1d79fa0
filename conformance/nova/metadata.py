"""Reports what Nova tells a guest. This runs in Nova's environment, with no database, service or driver.

Standard input describes a server. Standard output gets its config drive's files and every path of its EC2 tree.
"""

import json
import os
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

Json = dict[str, Any]


def _instance(server: Json) -> Any:
    from nova import objects

    key, tags = objects.KeyPair(**server["key"]), server["tags"]
    devices = [
        objects.NetworkInterfaceMetadata(mac=tags["mac"], tags=[tags["nic"]], vf_trusted=False),
        objects.DiskMetadata(serial=tags["serial"], tags=[tags["disk"]]),
    ]
    return objects.Instance(
        **server["fields"],
        system_metadata={},
        numa_topology=None,
        key_name=key.name,
        key_data=key.public_key,
        keypairs=objects.KeyPairList(objects=[key]),
        flavor=objects.Flavor(name=server["flavor"]),
        device_metadata=objects.InstanceDeviceMetadata(devices=devices),
        ec2_ids=objects.EC2Ids(**server["ec2_ids"], kernel_id=None, ramdisk_id=None),
    )


def _crawl(metadata: Any, path: str) -> Iterator[tuple[str, str]]:
    from nova.api.metadata import base

    found = metadata.lookup(path)
    yield path, _text(base.ec2_md_print(found))
    for name in found if isinstance(found, dict) else ():
        yield from _crawl(metadata, f"{path}/{name}")


def _text(content: str | bytes) -> str:
    return content if isinstance(content, str) else content.decode()


def _report(server: Json) -> Json:
    from nova import objects
    from nova.api.metadata import base
    from nova.network import model

    base.CONF([], default_config_files=[])
    volumes = [
        objects.BlockDeviceMapping(destination_type="volume", device_name=device) for device in server["volume_devices"]
    ]
    groups = [{"name": name} for name in server["security_groups"]]
    with (
        mock.patch.object(objects.Instance, "get_bdms", return_value=volumes),
        mock.patch.object(base.security_group_api, "get_instance_security_groups", return_value=groups),
    ):
        metadata = base.InstanceMetadata(
            _instance(server),
            content=server["files"],
            extra_md={"admin_pass": server["password"]},
            network_info=model.NetworkInfo.hydrate(server["network_info"]),
        )
    return {
        "drive": {path: _text(content) for path, content in metadata.metadata_for_config_drive()},
        "ec2": {path: text for version in metadata.lookup("/") for path, text in _crawl(metadata, f"/{version}")},
    }


def main() -> None:
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
    # Importing Nova would probe the default route for this host's address.
    with mock.patch("oslo_utils.netutils.get_my_ipv4", return_value="127.0.0.1"):
        from nova import objects

        objects.register_all()
    json.dump(_report(json.load(sys.stdin)), sys.stdout)


if __name__ == "__main__":
    main()
