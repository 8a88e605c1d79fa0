"""The cloud of tests/cloud, with Neutron on OVN and with segments, trunks and DNS."""

from harness import until
from tests.clients.neutron.ovn import RACKS, Ovn
from tests.cloud import configs
from tests.cloud.neighbours import Neighbours
from tests.cloud.site import Site

DNS_DOMAIN = "cloud.example."


class OvnNeighbours(Neighbours):
    @property
    def ovn(self):
        return Ovn(self.dir.with_name("ovn"))

    @property
    def zones(self):
        """The folder of the external DNS service: see tests/cloud/inside/zones.py."""
        return self.dir / "zones"

    def options(self, name):
        options = super().options(name)
        if name == "neutron":
            options["DEFAULT"] |= {
                "service_plugins": "ovn-router,segments,trunk",
                "dns_domain": DNS_DOMAIN,
                "external_dns_driver": "zones.Zones",
            }
            options["ml2"] = {
                "type_drivers": "geneve,vlan",
                "project_network_types": "geneve",
                "extension_drivers": "port_security,subnet_dns_publish_fixed_ip",
                "mechanism_drivers": "ovn",
            }
            options |= {
                "ml2_type_geneve": {"vni_ranges": "1:1000", "max_header_size": 38},
                "ml2_type_vlan": {"network_vlan_ranges": ",".join(sorted(set(RACKS.values())))},
                "ovn": {f"ovn_{database}_connection": self.ovn.address(database) for database in ("nb", "sb")},
                "placement": configs.login(self, "neutron"),
            }
        return options

    def _environment(self):
        # Neutron's workers agree on their start time through a temporary file.
        return super()._environment() | {"ASGI_WORKERS": "1", "TMPDIR": str(self.dir)}


class OvnSite(Site):
    NEIGHBOURS = OvnNeighbours
    # Neutron keeps a host aggregate for each segment.
    ROLES = Site.ROLES | {"neutron": ("admin", "service")}

    def start(self):
        self.neighbours.ovn.start(self._stack, lambda: self.hosts if self.process and self.is_ready() else {})
        super().start()
        until(lambda: len(self.admin.network.read("/v2.0/agents")["agents"]) == len(RACKS), interval=0.3)
        return self
