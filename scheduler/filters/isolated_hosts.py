"""A filter that keeps certain images and certain hosts for each other."""

from oslo_config import cfg

from wharfinger.scheduler.plugins import SECTION, Filter, Host, Request


class IsolatedHostsFilter(Filter):
    judges_image = True

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._hosts, self._images = set(conf[SECTION].isolated_hosts), set(conf[SECTION].isolated_images)
        self._restricts: bool = conf[SECTION].restrict_isolated_hosts_to_isolated_images

    def passes(self, host: Host, request: Request) -> bool:
        is_isolated = host.site.host in self._hosts
        return is_isolated if request.image.id in self._images else not (is_isolated and self._restricts)
