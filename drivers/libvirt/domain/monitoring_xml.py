"""Domain XML for tools that meter guests: Nova's metadata element, and a memory balloon that reports statistics."""

import time
import xml.etree.ElementTree as ET

from wharfinger.common.protocol.versioning import release
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.domain.elements import NOT_IN_XML, Definition, add, child

PREFIX, NAMESPACE = "nova", "http://openstack.org/xmlns/libvirt/nova/1.1"
# Some tools match the prefix instead of the namespace.
ET.register_namespace(PREFIX, NAMESPACE)


def render(domain: ET.Element, definition: Definition) -> None:
    if definition.description:
        instance = instance_element(definition.description)
        for element in instance.iter():
            element.tag = f"{{{NAMESPACE}}}{element.tag}"
        child(domain, "metadata").append(instance)
    balloon = add(child(domain, "devices"), "memballoon", model="virtio" if definition.memory_stats_period else "none")
    if definition.memory_stats_period:
        add(balloon, "stats", period=str(definition.memory_stats_period))


def relocate(domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
    """The balloon uses nothing on the host, and the whole metadata is the destination's already."""


def instance_element(description: Description) -> ET.Element:
    """Without its namespace, which is how libvirt's metadata calls take and return it."""
    flavor, image = description.flavor, description.image
    instance = ET.Element("instance")
    add(instance, "package", version=f"wharfinger {release()}")
    add(instance, "name", description.name)
    add(instance, "creationTime", time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(description.created_at)))

    element = add(instance, "flavor", name=flavor.name, id=flavor.id)
    _add_values(element, memory=flavor.memory_mb, disk=flavor.root_gb, swap=flavor.swap_mb)
    _add_values(element, ephemeral=flavor.ephemeral_gb, vcpus=flavor.vcpus)
    _add_named(add(element, "extraSpecs"), "extraSpec", flavor.extra_specs)

    element = add(instance, "image", uuid=image.id)
    _add_values(element, diskFormat=image.disk_format, minDisk=image.min_disk, minRam=image.min_ram)
    _add_named(add(element, "properties"), "property", image.properties)

    # Nova gives this text for a name that it does not know.
    owner = add(instance, "owner")
    add(owner, "user", description.user_name or "N/A", uuid=description.user_id)
    add(owner, "project", description.project_name or "N/A", uuid=description.project_id)
    add(instance, "root", type="volume" if image.on_volume else "image", uuid=image.id)

    ports = add(instance, "ports")
    for port_id, addresses in description.ports.items():
        port = add(ports, "port", uuid=port_id)
        for address in addresses:
            add(port, "ip", type="fixed", address=address, ipVersion="6" if ":" in address else "4")

    for element in instance.iter():
        element.attrib = {key: NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text) for key, text in element.items()}
    return instance


def _add_values(parent: ET.Element, **values: object) -> None:
    for tag, value in values.items():
        add(parent, tag, str(value))


def _add_named(parent: ET.Element, tag: str, values: dict[str, str]) -> None:
    for name, value in values.items():
        add(parent, tag, value, name=name)
