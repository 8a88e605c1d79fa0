"""An external DNS service for Neutron. A zone is the folder zones/PROJECT/DOMAIN, and a record is a file in it.

Like Neutron's driver for Designate, it looks for a zone in the project of the request's token. Only to delete a record,
and only for an admin, does it look in all projects.
"""

from pathlib import Path

from neutron.services.externaldns import driver
from neutron_lib.exceptions import dns

ZONES = Path("zones")


class Zones(driver.ExternalDNSService):
    def create_record_set(self, context, dns_domain, dns_name, records):
        (_zone(context.project_id, dns_domain) / dns_name).write_text(" ".join(records))

    def delete_record_set(self, context, dns_domain, dns_name, records):
        (_zone("*" if context.is_admin else context.project_id, dns_domain) / dns_name).unlink(missing_ok=True)


def _zone(project_id, dns_domain):
    for zone in ZONES.glob(f"{project_id}/{dns_domain}"):
        return zone
    raise dns.DNSDomainNotFound(dns_domain=dns_domain)
