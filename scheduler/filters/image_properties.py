"""A filter that passes hosts with the architecture and hypervisor that the image requires."""

import functools

from wharfinger.scheduler.plugins import Filter, Host, Request

SYNONYMS = {
    "amd64": "x86_64", "x64": "x86_64", "i386": "i686", "i486": "i686", "i586": "i686", "x86_32": "i686",
    "arm64": "aarch64", "kvm": "qemu", "baremetal": "ironic",
}  # fmt: skip
ALSO_RUNS = {"x86_64": "i686"}


class ImagePropertiesFilter(Filter):
    judges_image = True

    def passes(self, host: Host, request: Request) -> bool:
        properties = request.image.properties
        if architecture := properties.get("hw_architecture") or properties.get("architecture"):
            native = _canonical(host.site.architecture)
            if _canonical(architecture) not in (native, ALSO_RUNS.get(native)):
                return False
        hypervisor = properties.get("img_hv_type") or properties.get("hypervisor_type")
        return not hypervisor or _canonical(hypervisor) == _canonical(host.site.hypervisor_type)


@functools.lru_cache(maxsize=256)
def _canonical(name: str) -> str:
    name = name.strip().lower()
    return SYNONYMS.get(name, name)
