"""The options of [ironic]. They have Nova's names wherever the meaning is the same."""

import keystoneauth1.exceptions
import keystoneauth1.loading
from oslo_config import cfg

from wharfinger.common.config.loading import MayBeEmptyOpt
from wharfinger.common.errors import SetupError

SECTION = "ironic"
REQUEST_SECONDS = 60
# A deploy takes many minutes, and all its work is ironic's.
MAX_CONCURRENT_BUILDS = 100

OPTIONS = [
    MayBeEmptyOpt(
        "conductor_group",
        help="Manage only the nodes of this conductor group. An empty value means ironic's default group.",
    ),
    cfg.StrOpt("shard", help="Manage only the nodes of this shard."),
    cfg.IntOpt("list_interval", default=15, min=0, help="Seconds between listings of the nodes."),
    cfg.IntOpt("api_retry_interval", default=2, min=1, help="Seconds between polls of a node that is being worked on."),
    cfg.IntOpt(
        "api_max_retries", default=60, min=1, help="How many times to wait `api_retry_interval` for a locked node."
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, SECTION)
    keystoneauth1.loading.register_session_conf_options(conf, SECTION)
    keystoneauth1.loading.register_adapter_conf_options(conf, SECTION, include_deprecated=False)
    keystoneauth1.loading.register_auth_conf_options(conf, SECTION)
    conf.set_default("timeout", REQUEST_SECONDS, SECTION)
    conf.set_default("valid_interfaces", ["internal", "public"], SECTION)
    conf.set_default("max_concurrent_builds", MAX_CONCURRENT_BUILDS)
    # keystoneauth would register the plugin's options only on first use, after the check for unknown ones.
    if auth_type := conf.ironic.auth_type:
        try:
            conf.register_opts(keystoneauth1.loading.get_auth_plugin_conf_options(auth_type), SECTION)
        except keystoneauth1.exceptions.NoMatchingPlugin as error:
            raise SetupError(f"[{SECTION}] auth_type: {error}") from error
