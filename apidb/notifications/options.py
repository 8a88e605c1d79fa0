"""The options of notifications, which the API and the conductor share.

They can be turned on as in Nova, with a driver in [oslo_messaging_notifications], or with [notifications] enabled.
"""

from oslo_config import cfg

from wharfinger.apidb.notifications.notifier import NotificationSettings
from wharfinger.apidb.notifications.periods import Schedule
from wharfinger.common.errors import SetupError

OPTIONS = [
    cfg.BoolOpt(
        "enabled", default=False, help="Whether to send Nova's notifications. Setting Nova's `driver` does that too."
    ),
    cfg.StrOpt(
        "notification_format",
        choices=("versioned", "unversioned", "both"),
        help="Watcher and Blazar read versioned notifications, and Ceilometer reads unversioned ones. If unset, "
        "`enabled` sends versioned ones, and `driver` sends unversioned ones.",
    ),
    cfg.StrOpt(
        "notify_on_state_change",
        choices=("vm_state", "vm_and_task_state"),
        help="Which state changes send `instance.update`. If this is set, editing a server sends it too.",
    ),
    cfg.BoolOpt("bdms_in_notifications", default=True, help="Whether versioned payloads list a server's volumes."),
    cfg.StrOpt(
        "transport_url", secret=True, help="The broker to which conductors send notifications, if not the top bus."
    ),
    cfg.StrOpt("exchange", default="nova", help="The exchange on which conductors publish notifications."),
    cfg.ListOpt(
        "versioned_notifications_topics",
        default=["versioned_notifications"],
        help="The topics on which conductors publish versioned notifications.",
    ),
]
NOVA_SECTION = "oslo_messaging_notifications"
# They are not the library's own options, because a single-process cloud without notifications does not load it.
NOVA_OPTIONS = [
    cfg.MultiStrOpt(
        "driver", default=[], help="`messagingv2` or `messaging` turns notifications on, and `noop` does not."
    ),
    cfg.StrOpt("retry", default="-1", choices=["-1"], help="A notification is retried until the broker accepts it."),
    cfg.StrOpt("transport_url", secret=True, help="Used if `[notifications] transport_url` is not set."),
    cfg.ListOpt(
        "topics", default=["notifications"], help="The topics on which conductors publish unversioned notifications."
    ),
]
BUS_DRIVERS = frozenset({"messaging", "messagingv2"})


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "notifications")
    conf.register_opts(NOVA_OPTIONS, NOVA_SECTION)


def is_enabled(conf: cfg.ConfigOpts) -> bool:
    return bool(conf.notifications.enabled or BUS_DRIVERS.intersection(conf[NOVA_SECTION].driver or ()))


def transport_url(conf: cfg.ConfigOpts) -> str | None:
    """None if notifications go to the top bus."""
    url: str | None = conf.notifications.transport_url or conf[NOVA_SECTION].transport_url
    return url


def load_settings(conf: cfg.ConfigOpts, service: str) -> NotificationSettings:
    options, formats = conf.notifications, _formats(conf)
    try:
        schedule = Schedule.parse(conf.instance_usage_audit_period)
    except ValueError as error:
        raise SetupError(f"[DEFAULT] instance_usage_audit_period: {error}.") from None
    return NotificationSettings(
        versioned=bool(formats & {"versioned", "both"}),
        unversioned=bool(formats & {"unversioned", "both"}),
        on_state_change=options.notify_on_state_change if formats else None,
        lists_volumes=options.bdms_in_notifications,
        audits_usage=conf.instance_usage_audit,
        schedule=schedule,
        service=service,
        host=conf.host,
    )


def _formats(conf: cfg.ConfigOpts) -> set[str]:
    options, drivers = conf.notifications, set(conf[NOVA_SECTION].driver or ())
    if unknown := drivers - BUS_DRIVERS - {"noop"}:
        raise SetupError(f"[{NOVA_SECTION}] driver cannot be {min(unknown)}. Use messagingv2, or noop.")
    if options.enabled and drivers == {"noop"}:
        raise SetupError(f"[notifications] enabled contradicts [{NOVA_SECTION}] driver = noop.")
    defaults = {"versioned": options.enabled, "unversioned": drivers & BUS_DRIVERS}
    return {options.notification_format or default for default, is_on in defaults.items() if is_on}
