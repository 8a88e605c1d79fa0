"""The differences that are intended. Each entry names its row in docs/reference/compatibility.md."""

import re
from dataclasses import dataclass

from conformance.nova.differential.exchange import STATUS, Difference


@dataclass(frozen=True)
class Allowed:
    """`request`, `nova` and `ours` are regular expressions that are searched for. `place` must match as a whole."""

    row: str
    request: str
    nova: str
    ours: str
    place: str = STATUS
    # True for an entry that would otherwise hide the refusal of a valid request.
    if_mutated: bool = False

    def covers(self, difference: Difference) -> bool:
        if (self.if_mutated and not difference.request.is_mutated) or not re.fullmatch(self.place, difference.place):
            return False
        nova, ours = f"{difference.nova} {difference.nova_message}", f"{difference.ours} {difference.our_message}"
        pairs = (self.request, str(difference.request)), (self.nova, nova), (self.ours, ours)
        return all(re.search(*pair, re.DOTALL) for pair in pairs)


ANY = ""
# A request that has passed our validation may still be refused for another reason.
VALID = r"^(20\d|40[349]|400 (?!Invalid input))"
NO_CRASH = "^(?!500 )"
QUERY = r"GET [^?]+\?"
STRICTER, LOOSER = "Stricter validation", "Looser validation"
EVENTS = r"then instanceAction\.events"
UNKNOWN_OR_OWN = "^400 (.* could not be found|The server is on|Invalid key_name)"
FAILED_IN_CONDUCTOR = "^(No valid host|conductor_|controller|<id>|  File )"
REFUSED_LIVE_MIGRATION = "'source_node': None[^}]*'status': 'error', 'migration_type': 'live-migration'"
SEVERAL_EVENTS = '{"(evacuate|revertResize|os-migrateLive|rebuild|unshelve)"'

ALLOWED = (
    Allowed("No valid host", '{"(resize|migrate|rebuild)"', "^202", "^400 No valid host"),
    Allowed("No valid host", "availability_zone.: .[^,]*:", "^202", "^400 Compute host"),
    Allowed("No valid host", "os-migrateLive", "^202", "^400 (The server is on|Service is unavailable)"),
    Allowed(STRICTER, r'\\n"', "^20", "^400 Invalid input.*(no control|inner spaces|only letters)"),
    Allowed(STRICTER, r"(user|tenant)_id=[^&]*(%0A|\+)", "^20", "^400 .*_id: it must have no control"),
    Allowed(
        STRICTER, QUERY, "^200", "^400 .* parameter .*(true or false|whole number|ISO 8601|asc, desc)", if_mutated=True
    ),
    Allowed(STRICTER, ANY, "^202", "^400 .*user_data: it must be encoded in base64", if_mutated=True),
    Allowed(STRICTER, r'2\.0 POST .*"name": "\w+\\n"', r"\n", ANY, r"\w+\.name"),
    Allowed(
        STRICTER, r"2\.0 POST /os-keypairs", "^(200|409)", "^400 .*keypair.name: it must be letters", if_mutated=True
    ),
    Allowed(STRICTER, r"2\.10[2-4] GET .*/(defaults|tags|os-volume_attachments/)", VALID, "^400 .* not a known field"),
    Allowed(STRICTER, '"(backup_type|adminPass)": "x{256}"', "^20", "^400 .* from 0 to 255 characters"),
    Allowed("Extra specs", r"2\.([0-7]?\d|8[0-5]) POST", "^(200|40[34])", r"^400 .*\.(resources|trait|capabilities):"),
    Allowed("Quotas", r'PUT .*\?user_id.*"fixed_ips"', ANY, ANY, r"(then )?quota_set\.fixed_ips"),
    # Nova counts no usage of these two, so it has refused a limit below the sum of the users' limits.
    Allowed("Quotas", "PUT /os-quota-sets", "^400 .* for (key_pairs|server_group_members) .* already used", "^200"),
    Allowed("Quotas", r"^member .* GET /limits\S*tenant_id=(<member's|&|$)", "^403 .*other_project", "^200"),
    Allowed(LOOSER, r'2\.0 .*(" [\w:-]+"|"[\w:-]+( |\\n)")', "^40[04]", "^20"),
    Allowed(LOOSER, ANY, r"^400 .*(host|hypervisor_hostname(_pattern)?)\. Value: .*(not match|too short)", VALID),
    Allowed(LOOSER, QUERY, "^400 .*(not a 'regex'|not a 'date-time'|Invalid datetime)", VALID),
    Allowed(LOOSER, r'=\+\w|\w(\+|%0A)|" -?\w+"|"-?\w+( |\\n)"', "^400 .*(not match '.*0-9|not one of .True)", VALID),
    Allowed(LOOSER, r"GET .*=(\+\w+|\w+(\+|%0A))$", r"^\[\] ", r"^\[\{", "servers"),
    Allowed(LOOSER, '"group": (null|"")', "^400 .*group", VALID),
    Allowed(LOOSER, r'"(custom|group)": (null|true|false|\[\]|\{)', ANY, ANY, r"then servers\.scheduler_hints\.\w+"),
    Allowed(LOOSER, 'accessIPv[46]": ""', "^400 .*accessIPv", VALID),
    Allowed(LOOSER, r"marker=(&|$)", r"^400 .*[Mm]arker", "^200"),
    Allowed(LOOSER, r"^admin 2\.([0-6]?\d|7[0-4]) GET /servers", "^400 Invalid filter field: _", "^200"),
    Allowed(LOOSER, r"^admin 2\.0 GET /servers", "^400 Invalid filter field: changes-before", "^200"),
    Allowed("Allowed statuses", r"/(tags|metadata)\b", "^409 .* while it is in vm_state", "^(20|40[04])"),
    Allowed("Allowed statuses", '"os-stop"', "^409 .* vm_state rescued", "^202"),
    Allowed("Allowed statuses", '"evacuate"', "^409 .* vm_state (paused|suspended|res)", "^400 Compute service"),
    Allowed("Locks", "^member .* PUT /servers/<server> ", "^200", "^409 .* is locked"),
    Allowed("Reset state", ANY, "^<absent>", "An operator reset", r"(then )?server\.fault"),
    Allowed("Instance actions", SEVERAL_EVENTS, r"^\[\{.*\}, \{", r"^\[\{[^{]*'Success'[^{]*$", EVENTS),
    Allowed("Instance actions", '{"(resize|migrate)"', r"^\[\{.*\}, \{", r"^\[\{[^{]*'result': None[^{]*$", EVENTS),
    Allowed("Instance actions", '{"(un)?lock"', "^(controller|<id>)", "^(<?host|<absent>| )", EVENTS + r"\.host(Id)?"),
    Allowed("Instance actions", "os-migrateLive", FAILED_IN_CONDUCTOR, ANY, EVENTS + r"\.\w+"),
    Allowed("Migration records", "os-migrateLive", "^None", "^host", r"then migrations\.source_node"),
    Allowed(LOOSER, '"user_data": "AGK="', "^AGK=", "^AGI=", r".*user_data"),
    Allowed("Lists", ANY, "'(id|name)': '[A-Zé]", ANY, "(then )?order of (flavors|keypairs)"),
    Allowed("Lists", ANY, ANY, "sort_key=.*sort_key=", "then servers_links.href"),
    Allowed("Searches", r"GET /servers\S*[?&]description=", ANY, ANY, "servers(_links|.id|.name|.links.href)?"),
    Allowed("Searches", r"GET \S+=x{256}", "^(200|403)", "^400 .* from 0 to 255 characters"),
    Allowed("Lists", r"GET \S+\?", ANY, "unknown=1", r"\w*links\.href"),
    Allowed("Migration records", "GET /os-migrations.*changes-", r"^(\[\]|<absent>)", ANY, "migrations(_links)?"),
    Allowed("Migration records", ANY, r"^\d+ ", "^None", r"then migrations\.(old|new)_instance_type_id"),
    Allowed("Migration records", ANY, "^None", "^<any>", r"then migrations\.dest_host"),
    Allowed("Migration records", ANY, REFUSED_LIVE_MIGRATION, ANY, "then migrations"),
    Allowed("Errors", "PUT /os-services/", "^40[03]", "^404 This route does not exist at microversion"),
    Allowed("Errors", ANY, "^40[349]", "^400 Invalid input for", if_mutated=True),
    Allowed("Errors", "PUT .*/os-volume_attachments/", "^(400 Invalid input|403 .*:swap)", "^404 .* not attached"),
    Allowed("Errors", r"GET /(os-hypervisors|os-floating-ips|\S*networks|images)\S*\?", "^500 .*KeyError", VALID),
    Allowed("Errors", "POST .*/os-interface", "^400 Must", "^409 .* is locked"),
    Allowed("Errors", "POST /os-server-groups", "^403 Quota exceeded", "^400 Only anti-affinity"),
    Allowed("Errors", '{"unshelve": .*"host"', "^409", "^403 .*unshelve_to_host"),
    Allowed("Errors", "/action", "^409 (Cannot|Service is unavailable)", UNKNOWN_OR_OWN),
    Allowed("Evacuation", '"onSharedStorage": (true|"(?i:true|1)")', "^200", "^400 onSharedStorage is true"),
    Allowed("Errors", "POST /os-snapshots", "^500 .*VolumeNotFound", "^(404 Volume|400 .*volume_id)"),
    Allowed("Errors", 'POST .*/os-interface .*"net_id"', "^500 .*RemoteError", "^404 Network"),
    Allowed("Errors", '"injectNetworkInfo"', "^500 .*NovaException", "^202"),
    Allowed("Unknown devices", "DELETE .*/os-interface/", "^202", "^404 Port .* is not attached"),
    Allowed("Unknown devices", '"volume-extended", "server_uuid": "<server>".*"tag"', "^200", "^207"),
    Allowed("Keypairs", '"# A comment', "^400 Keypair data is invalid", "^(20[01]|409)"),
    Allowed("Case", r'"tags": .*"[AB]"', ANY, "'[AB]'", "(then server.)?tags"),
    Allowed("Case", r'"(id|name)": "([A-Z]|\\u00e9)', "^409 .* already exists", "^20"),
    Allowed("Case", r'"(key_name|flavorRef)": "[A-Z]+"', "^20", "^400 (Invalid key_name|Flavor .* not be)"),
    Allowed("Case", r'"flavorRef": "\w+ "', "^20", "^400 .*flavorRef: it must be letters"),
    Allowed(
        "Case", r"GET .*(tags|any|flavor|marker|state|host|binary)=([A-Z][A-Z,\d-]*|[\w,-]+\+)$", ANY, NO_CRASH, ".*"
    ),
    Allowed(
        "Lists", r"GET .*(project|tenant)_id=<", r"^<url>/(v2(\.1)?/)?<\w+'s project>/", "^<url>/", r".*links\.href"
    ),
    Allowed("Case", r'"(host|binary)": "[A-Z]', VALID, "^40[04] .*(could not be found|is not supported)"),
    Allowed("Names in URLs", "/tags/é", "Ã©", "é|%C3%A9", "then server.tags|Location"),
    Allowed("Server groups", '^admin .*"group": "<group>"', "^202", "^400 Instance group"),
    Allowed("Aggregates", '"availability_zone": null', "^400 .* empty named availability zone", VALID),
    Allowed("Aggregates", ANY, "^(None|<date>)", "^(None|<date>)", r"(then )?aggregates?\.updated_at"),
    Allowed("`OS-DCF:diskConfig`", '{"(resize|migrate)"', "^MANUAL", "^AUTO", "then server.OS-DCF:diskConfig"),
)


def row_for(difference: Difference) -> str | None:
    return next((entry.row for entry in ALLOWED if entry.covers(difference)), None)
