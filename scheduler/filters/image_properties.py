"""A filter that passes hosts with the architecture, hypervisor and hypervisor version that the image requires."""

import functools

from oslo_utils import versionutils

from wharfinger.common.properties import ARCHITECTURE, HYPERVISOR, HYPERVISOR_VERSION
from wharfinger.scheduler.plugins import Filter, Host, Request

ALSO_RUNS = {"x86_64": "i686"}


class ImagePropertiesFilter(Filter):
    judges_image = True

    def passes(self, host: Host, request: Request) -> bool:
        site, properties = host.site, request.image.properties
        if not properties:
            return True
        if (architecture := ARCHITECTURE.of(properties)) and architecture not in _runs(site.architecture):
            return False
        if (hypervisor := HYPERVISOR.of(properties)) and hypervisor != HYPERVISOR.type.parse(site.hypervisor_type):
            return False
        if (versions := HYPERVISOR_VERSION.of(properties)) and site.hypervisor_version:
            return versions.satisfied_by(versionutils.convert_version_to_str(site.hypervisor_version))
        return True


@functools.lru_cache(maxsize=256)
def _runs(architecture: str) -> tuple[str | None, ...]:
    native = ARCHITECTURE.of({"architecture": architecture})
    return native, ALSO_RUNS.get(native or "")
