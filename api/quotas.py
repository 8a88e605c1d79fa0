"""Quota checks, with Nova's error messages.

Limits may be in Keystone, so get their loader before the transaction that accepts the request, and use it inside.
"""

import contextlib
from collections.abc import Iterator, Sized

from oslo_config import cfg, types

from wharfinger.api.call import Call
from wharfinger.apidb.catalog import unified_limits
from wharfinger.apidb.catalog.quotas import UNLIMITED, WHOLE_PROJECT, OverQuota, Quota, QuotaLoader, load_quota
from wharfinger.clients.limits import LimitsClient
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError

IN_DATABASE, IN_KEYSTONE = "nova.quota.DbQuotaDriver", "nova.quota.UnifiedLimitsDriver"
NOT_ENFORCED = "nova.quota.NoopQuotaDriver"
MAX_LIMIT = 2**31 - 1
# How long a request waits for its turn to ask Keystone, and the rate limit for Keystone's answer.
KEYSTONE_WAIT_SECONDS = 2

OPTIONS = [
    cfg.IntOpt(name, default=default, min=UNLIMITED, max=MAX_LIMIT, help=f"{meaning}; -1 is no limit.")
    for name, default, meaning in (
        ("instances", 10, "Servers in a project"),
        ("cores", 20, "Virtual CPUs in a project"),
        ("ram", 51200, "MiB of memory in a project"),
        ("metadata_items", 128, "Metadata items on a server"),
        ("injected_files", 5, "Injected files in one request"),
        ("injected_file_content_bytes", 10240, "Length of one injected file, in base64"),
        ("injected_file_path_length", 255, "Length of an injected file's path"),
        ("key_pairs", 100, "Keypairs of a user"),
        ("server_groups", 10, "Server groups in a project"),
        ("server_group_members", 10, "Servers in a server group"),
    )
]
DRIVER_OPTIONS = [
    cfg.StrOpt(
        "driver",
        default=IN_DATABASE,
        choices=[IN_DATABASE, IN_KEYSTONE, NOT_ENFORCED],
        help="Whether limits are in the API database, are Keystone's unified limits, or do not apply at all.",
    ),
    cfg.StrOpt(
        "unified_limits_resource_strategy",
        default="require",
        choices=["require", "ignore"],
        help="Which resources need a limit in Keystone to be used: the listed ones, or with `ignore` all others.",
    ),
    cfg.ListOpt(
        "unified_limits_resource_list",
        default=[unified_limits.SERVERS],
        item_type=types.String(regex=unified_limits.NAME_PATTERN),
        help="The resources for that strategy, such as `servers` or `class:VCPU`.",
    ),
]

_REFUSALS = {
    "key_pairs": "Quota exceeded, too many key pairs.",
    "server_groups": "Quota exceeded, too many server groups.",
    "server_group_members": "Quota exceeded, too many servers in group",
}


def limits_client(conf: cfg.ConfigOpts) -> LimitsClient | None:
    return LimitsClient(conf) if conf.quota.driver == IN_KEYSTONE else None


def keystone_limits(call: Call, project_id: str | None, timeout: float | None = None) -> dict[str, int] | None:
    """A project's limits, or without one the registered limits. None unless unified limits are in use."""
    if (client := call.backend.limits) is None:
        return None
    share = call.backend.batcher.share
    try:
        with call.backend.fairness.limit_calls.holding(call.project_id, KEYSTONE_WAIT_SECONDS):
            registered = share(client.registered, timeout)
            own = share(client.of_project, project_id, timeout) if project_id else {}
    except Busy:
        raise Unreachable("Keystone has not answered the earlier requests for limits.") from None
    return unified_limits.combined(registered, own)


def loader(call: Call, project_id: str, user_id: str, timeout: float | None = None) -> QuotaLoader:
    if call.settings.quota_driver == NOT_ENFORCED:
        return lambda _: Quota(project_id, user_id, {}, {})
    if (limits := keystone_limits(call, project_id, timeout)) is None:
        return lambda connection: load_quota(connection, call.settings.quotas, project_id, user_id)
    return lambda _: call.settings.missing_limits.quota(limits, project_id, user_id)


def of_caller(call: Call) -> QuotaLoader:
    return loader(call, call.project_id, call.caller.user_id)


def of_owner(call: Call) -> QuotaLoader:
    return loader(call, call.server.project_id, call.server.user_id)


def instance_limit(call: Call) -> int:
    """For the rate limit, which also covers requests that take no quota. Those must work without Keystone's limits."""
    try:
        quota = loader(call, call.project_id, WHOLE_PROJECT, KEYSTONE_WAIT_SECONDS)
    except Unreachable:
        return UNLIMITED
    return call.read(quota).limit("instances")


def check_metadata(quota: Quota, metadata: Sized) -> None:
    if UNLIMITED < (limit := quota.limit("metadata_items")) < len(metadata):
        raise HttpError(403, f"Maximum number of metadata items exceeds {limit}")


@contextlib.contextmanager
def over_quota_as_403() -> Iterator[None]:
    """Turns OverQuota into 403."""
    try:
        yield
    except OverQuota as over:
        names, requested, used, limits = (", ".join(map(str, column)) for column in zip(*over.excesses, strict=True))
        usual = f"Quota exceeded for {names}: Requested {requested}, but already used {used} of {limits} {names}"
        raise HttpError(403, _REFUSALS.get(names, usual)) from None
