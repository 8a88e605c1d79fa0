"""os-instance_usage_audit_log. Conductors audit all hosts' servers together, so all hosts have the same state."""

import datetime

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.apidb.hosts.services import load_services
from wharfinger.apidb.notifications import usage_audit
from wharfinger.common.http.errors import HttpError

TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def index(call: Call) -> Document:
    return {"instance_usage_audit_logs": _log(call, datetime.datetime.fromtimestamp(call.now, datetime.UTC))}


def show(call: Call) -> Document:
    text = call.path["before"]
    try:
        before = datetime.datetime.strptime(text, f"{TIME_FORMAT}.%f" if "." in text else TIME_FORMAT).replace(
            tzinfo=datetime.UTC
        )
        return {"instance_usage_audit_log": _log(call, before)}
    except (ValueError, OverflowError):
        raise HttpError(400, f"Invalid timestamp for date {text[:64]}: give one like 2026-01-31 12:00:00.") from None


def _log(call: Call, before: datetime.datetime) -> Document:
    # A period that ends at that very time has not ended before it.
    second = (before - datetime.timedelta.resolution).replace(microsecond=0)
    period = call.settings.notifications.schedule.last_complete(second.timestamp())
    beginning, ending = (datetime.datetime.fromtimestamp(time, datetime.UTC).strftime(TIME_FORMAT) for time in period)
    services, log = call.read(load_services), call.read(usage_audit.load_log, period)
    total = len(services)
    done = total if log and log.done else 0
    return {
        "period_beginning": beginning,
        "period_ending": ending,
        "num_hosts": total,
        "num_hosts_done": done,
        "num_hosts_running": total - done if log else 0,
        "num_hosts_not_run": 0 if log else total,
        "hosts_not_run": [] if log else [service.id for service in services],
        "total_instances": log.counts.total() if log else 0,
        "total_errors": 0,
        "overall_status": f"{'ALL' if done == total else f'{done} of {total}'} hosts done. 0 errors.",
        "log": {service.name: _host_entry(log, service.name) for service in services} if log else {},
    }


def _host_entry(log: usage_audit.Log, host: str) -> Document:
    count = log.counts[host]
    message = f"The audit has reported {count} servers of this host."
    return {"state": "DONE" if log.done else "RUNNING", "instances": count, "errors": 0, "message": message}


PATH = "/os-instance_usage_audit_log"
RULE = "os_compute_api:os-instance-usage-audit-log"
ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:list"),
    Route("GET", PATH + "/{before}", show, rule=f"{RULE}:show"),
]
