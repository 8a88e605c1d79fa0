"""The options of notifications, which the API and the conductor share."""

from oslo_config import cfg

from wharfinger.apidb.notifications.notifier import NotificationSettings
from wharfinger.apidb.notifications.periods import Schedule
from wharfinger.common.errors import SetupError

OPTIONS = [
    cfg.BoolOpt("enabled", default=False, help="Whether to send Nova's notifications."),
    cfg.StrOpt(
        "notification_format",
        default="versioned",
        choices=("versioned", "unversioned", "both"),
        help="Watcher and Blazar read versioned notifications, and Ceilometer reads unversioned ones.",
    ),
    cfg.StrOpt(
        "notify_on_state_change",
        choices=("vm_state", "vm_and_task_state"),
        help="Which state changes send `instance.update`. If this is set, editing a server sends it too.",
    ),
    cfg.StrOpt(
        "transport_url", secret=True, help="The broker to which conductors send notifications, if not the top bus."
    ),
    cfg.StrOpt("exchange", default="nova", help="The exchange on which conductors publish notifications."),
    cfg.ListOpt(
        "versioned_notifications_topics",
        default=["versioned_notifications"],
        help="The topics on which conductors publish versioned notifications.",
    ),
    cfg.ListOpt(
        "topics", default=["notifications"], help="The topics on which conductors publish unversioned notifications."
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, "notifications")


def load_settings(conf: cfg.ConfigOpts, service: str) -> NotificationSettings:
    options = conf.notifications
    try:
        schedule = Schedule.parse(conf.instance_usage_audit_period)
    except ValueError as error:
        raise SetupError(f"[DEFAULT] instance_usage_audit_period: {error}.") from None
    if conf.instance_usage_audit and not options.enabled:
        raise SetupError("[DEFAULT] instance_usage_audit sends notifications, so it needs [notifications] enabled.")
    return NotificationSettings(
        versioned=options.enabled and options.notification_format != "unversioned",
        unversioned=options.enabled and options.notification_format != "versioned",
        on_state_change=options.notify_on_state_change if options.enabled else None,
        audits_usage=conf.instance_usage_audit,
        schedule=schedule,
        service=service,
        host=conf.host,
    )
