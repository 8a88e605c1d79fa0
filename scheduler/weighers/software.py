"""Rank hosts by their hypervisor's version, and by the images of the servers that they have."""

from oslo_config import cfg

from wharfinger.scheduler.plugins import SECTION, Hosts, Request, Weigher, Weights


class HypervisorVersionWeigher(Weigher):
    multiplier_option = "hypervisor_version_weight_multiplier"

    def weigh(self, hosts: Hosts, request: Request) -> Weights | None:
        return hosts.hypervisor_versions()


class ImagePropertiesWeigher(Weigher):
    multiplier_option = "image_props_weight_multiplier"

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._weights: dict[str, float] = {}
        for setting in conf[SECTION].image_props_weight_setting:
            name, _, weight = setting.partition("=")
            try:
                self._weights[name.strip()] = float(weight)
            except ValueError:
                raise ValueError(f"image_props_weight_setting: {setting!r} is not PROPERTY=NUMBER.") from None

    def weigh(self, hosts: Hosts, request: Request) -> Weights | None:
        weights = self._weights or dict.fromkeys(request.image.properties, 1.0)
        wanted = {(name, value): weights[name] for name, value in request.image.properties.items() if name in weights}
        return hosts.image_properties(wanted) if wanted else None
