"""What a guest's domain says about its server, for Ceilometer and other tools that read libvirt."""

import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from wharfinger.common.model import Flavor, GuestSpec, Image, Value, Vif

# Nova lists only the properties that it knows. The limits keep a guest's record small.
PROPERTY_PREFIXES = ("hw_", "os_", "img_", "architecture")
MAX_PROPERTIES = 100
LONGEST_PROPERTY = 255


class Description(Value, frozen=True, kw_only=True):
    name: str
    user_id: str
    project_id: str
    user_name: str = ""
    project_name: str = ""
    created_at: float
    flavor: Flavor
    image: Image
    # The fixed addresses of each port, by its ID.
    ports: dict[str, tuple[str, ...]] = {}

    @classmethod
    def of(cls, spec: GuestSpec) -> "Description":
        known = (
            (key[:LONGEST_PROPERTY], value[:LONGEST_PROPERTY])
            for key, value in spec.image.properties.items()
            if key.startswith(PROPERTY_PREFIXES)
        )
        image = replace(spec.image, properties=dict(itertools.islice(known, MAX_PROPERTIES)))
        description = cls(
            name=spec.name,
            created_at=spec.created_at,
            flavor=spec.flavor,
            image=image,
            user_id=spec.user_id,
            project_id=spec.project_id,
            user_name=spec.user_name,
            project_name=spec.project_name,
        )
        return description.with_ports(spec.vifs)

    def with_ports(self, vifs: Sequence[Vif]) -> "Description":
        return replace(self, ports={vif.port_id: tuple(ip.address for ip in vif.ips) for vif in vifs})
