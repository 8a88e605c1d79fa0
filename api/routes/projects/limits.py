"""A project's quotas and usage, under the names that /limits has for them."""

from wharfinger.api.call import Call
from wharfinger.api.routes.projects.quota_sets import IN_SETS, limits_of, usage_of
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import WordOr
from wharfinger.api.validation.schema import Field, Query
from wharfinger.api.versions import since, until
from wharfinger.apidb.catalog.quotas import WHOLE_PROJECT, Amounts

LIMITS = {
    "maxTotalInstances": "instances",
    "maxTotalCores": "cores",
    "maxTotalRAMSize": "ram",
    "maxTotalKeypairs": "key_pairs",
    "maxServerMeta": "metadata_items",
    "maxImageMeta": "metadata_items",
    "maxServerGroups": "server_groups",
    "maxServerGroupMembers": "server_group_members",
    "maxTotalFloatingIps": "floating_ips",
    "maxSecurityGroups": "security_groups",
    "maxSecurityGroupRules": "security_group_rules",
    "maxPersonality": "injected_files",
    "maxPersonalitySize": "injected_file_content_bytes",
}
USAGES = {
    "totalInstancesUsed": "instances",
    "totalCoresUsed": "cores",
    "totalRAMUsed": "ram",
    "totalServerGroupsUsed": "server_groups",
    "totalFloatingIpsUsed": "floating_ips",
    "totalSecurityGroupsUsed": "security_groups",
}
# Any other name exists in the same microversions as its resource.
VERSIONS = {"maxImageMeta": until("2.38")}
RULE = "os_compute_api:limits"


class ProjectQuery(Query, strict=since("2.75")):
    tenant_id = Field(WordOr([""], field_types.NAME))


def _renamed(call: Call, names: dict[str, str], amounts: Amounts) -> dict[str, int]:
    return {
        name: amounts[resource]
        for name, resource in names.items()
        if VERSIONS.get(name, IN_SETS[resource]).covers(call.version)
    }


def index(call: Call, query: ProjectQuery) -> Document:
    project_id = query.tenant_id or call.project_id
    if project_id != call.project_id:
        call.authorize(f"{RULE}:other_project")
    limits = limits_of(call, project_id, WHOLE_PROJECT)
    used = usage_of(call, USAGES.values(), project_id, WHOLE_PROJECT)
    return {"limits": {"rate": [], "absolute": _renamed(call, LIMITS, limits) | _renamed(call, USAGES, used)}}


ROUTES = [Route("GET", "/limits", index, rule=RULE, query=ProjectQuery)]
