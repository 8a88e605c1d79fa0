"""Prints what cloud-init makes of a config drive's folder, or of a metadata service's URL. Run with it on the path."""

import json
import sys
from urllib.parse import urlsplit

source, macs = sys.argv[1], sys.argv[2:]


def stay_on_the_source(event, arguments):
    """Left to itself, cloud-init asks the metadata service of whatever cloud this machine is in."""
    if event in ("socket.connect", "socket.sendto"):
        place = arguments[1][:2]
    elif event == "socket.getaddrinfo":
        place = arguments[:2]
    else:
        return
    if tuple(place) != ("127.0.0.1", urlsplit(source).port):
        sys.exit(f"cloud-init was about to contact {place}.")


sys.addaudithook(stay_on_the_source)

from cloudinit import sources  # noqa: E402
from cloudinit.net import network_state  # noqa: E402
from cloudinit.sources.helpers import ec2, openstack  # noqa: E402


class ServiceReader(openstack.MetadataReader):
    def _read_ec2_metadata(self):
        """cloud-init's own makes this same call, but with its default address in the place of the reader's."""
        return ec2.get_instance_metadata(metadata_address=self.base_path, timeout=self.timeout, retries=0)


if source.startswith("http://"):
    found = ServiceReader(source, timeout=60, retries=0).read_v2()
    found["ec2-userdata"] = ec2.get_instance_userdata(metadata_address=source, timeout=60, retries=0)
else:
    found = openstack.ConfigDriveReader(source).read_v2()
found["vendor-script"] = sources.convert_vendordata(found["vendordata"])
network = openstack.convert_net_json(found["networkdata"], {mac: f"eth{number}" for number, mac in enumerate(macs)})
found["interfaces"] = list(network_state.parse_net_config_data(network, skip_broken=False).iter_interfaces())
json.dump(found, sys.stdout, default=bytes.hex)
