"""The options of automatic recovery."""

from oslo_config import cfg, types

from wharfinger.common.errors import SetupError
from wharfinger.common.protocol.messages import CellScope
from wharfinger.conductor.engine.settings import RecoverySettings

OPTIONS = [
    cfg.BoolOpt(
        "auto_evacuate",
        default=False,
        help="Whether to fence a host that is down, and evacuate a fenced host's servers.",
    ),
    cfg.BoolOpt(
        "opt_in",
        default=False,
        help="Whether a server moves only if it has `wharfinger:auto_evacuate=true` or `HA_Enabled=True`.",
    ),
    cfg.BoolOpt("cross_cell", default=False, help="Whether a server may be evacuated to a peer of its cell."),
    cfg.IntOpt(
        "delay",
        min=1,
        help="Seconds between the report that a host is down and its fence, in which other hosts may fall silent too. "
        "The default is `service_down_time`.",
    ),
    cfg.IntOpt(
        "max_silent_percent",
        default=20,
        min=0,
        max=100,
        help="If more than this share of a cell's or the cloud's hosts falls silent together, none is fenced. One host "
        "is always allowed.",
    ),
    cfg.IntOpt("max_fences", default=5, min=1, help="Hosts that may be fenced automatically in `fence_period`."),
    cfg.IntOpt("fence_period", default=600, min=1, help="The period of `max_fences`, in seconds."),
    cfg.ListOpt(
        "probe_ports",
        item_type=types.Port(min=1),
        default=[6084],
        help="TCP ports on a silent host's address. If a connection to one is accepted or refused, it is not fenced.",
    ),
    cfg.StrOpt("fake_hosts_path", help="Set by `wharfinger up`: the folder that has a folder for each fake host."),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "recovery")


def load_settings(conf: cfg.ConfigOpts) -> RecoverySettings:
    given = conf.recovery
    if not given.probe_ports:
        raise SetupError("[recovery] probe_ports must name a port.")
    return RecoverySettings(
        enabled=given.auto_evacuate,
        opt_in=given.opt_in,
        cell_scope=CellScope.PEERS if given.cross_cell else CellScope.OWN,
        delay=given.delay or conf.service_down_time,
        max_silent_percent=given.max_silent_percent,
        max_fences=given.max_fences,
        fence_period=given.fence_period,
        probe_ports=tuple(given.probe_ports),
        fake_hosts_path=given.fake_hosts_path,
        service_down_time=conf.service_down_time,
    )
