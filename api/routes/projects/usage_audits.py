"""os-instance_usage_audit_log. Usage is read from servers' own rows, so no host ever runs an audit of it.

The reply is that of a Nova with `instance_usage_audit` off, as it is by default.
"""

import datetime

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.apidb.hosts.services import load_services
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


def _start_of_month_before(moment: datetime.datetime) -> datetime.datetime:
    earlier = moment - datetime.timedelta.resolution
    return datetime.datetime(earlier.year, earlier.month, 1, tzinfo=datetime.UTC)


def _log(call: Call, before: datetime.datetime) -> Document:
    ending = _start_of_month_before(before)
    beginning = _start_of_month_before(ending)
    host_ids = [service.id for service in call.read(load_services)]
    return {
        "period_beginning": beginning.strftime(TIME_FORMAT),
        "period_ending": ending.strftime(TIME_FORMAT),
        "num_hosts": len(host_ids),
        "num_hosts_not_run": len(host_ids),
        "hosts_not_run": host_ids,
        **dict.fromkeys(("num_hosts_done", "num_hosts_running", "total_instances", "total_errors"), 0),
        "overall_status": f"0 of {len(host_ids)} hosts done. 0 errors.",
        "log": {},
    }


PATH = "/os-instance_usage_audit_log"
RULE = "os_compute_api:os-instance-usage-audit-log"
ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:list"),
    Route("GET", PATH + "/{before}", show, rule=f"{RULE}:show"),
]
