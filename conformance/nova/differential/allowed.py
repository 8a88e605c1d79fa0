"""The differences that are intended. Each entry names its row in docs/reference/compatibility.md."""

import re
from dataclasses import dataclass

from conformance.nova.differential.exchange import STATUS, Difference


@dataclass(frozen=True)
class Allowed:
    """Each text but `row` is a regular expression, which is searched for in that part of a difference."""

    row: str
    request: str = ""
    place: str = STATUS
    nova: str = ""
    ours: str = ""

    def covers(self, difference: Difference) -> bool:
        nova, ours = f"{difference.nova} {difference.nova_message}", f"{difference.ours} {difference.our_message}"
        pairs = (self.request, str(difference.request)), (self.nova, nova), (self.ours, ours)
        return bool(re.fullmatch(self.place, difference.place)) and all(re.search(*pair, re.DOTALL) for pair in pairs)


ALLOWED = (
    Allowed("No valid host", '{"(resize|migrate|rebuild)"', nova="^202", ours="^400 No valid host"),
    Allowed("No valid host", "availability_zone.: .[^,]*:", nova="^202", ours="^400 Compute host"),
    Allowed("No valid host", "os-migrateLive", nova="^202", ours="^400 (Compute host|The server is on)"),
    Allowed(
        "Stricter validation", r'\\n"|=[^&]*(%0A|\+)', ours="^400 Invalid input.*(no control|inner spaces|only letters)"
    ),
    Allowed(
        "Stricter validation",
        r"GET \S+\?",
        nova="^200",
        ours="^400 .* query parameter .*(true or false|whole number|ISO 8601)",
    ),
    Allowed("Stricter validation", ours="^400 .*user_data: it must be encoded in base64"),
    Allowed("Stricter validation", r"2\.10[2-4] .*unknown=1", ours="^400 .* query parameter unknown"),
    Allowed(
        "Looser validation", nova=r"^400 .*(host|hypervisor_hostname(_pattern)?)\. Value: ", ours="^(200|40[0349])"
    ),
    Allowed(
        "Looser validation",
        r"GET \S+\?",
        nova="^400 .*(not a 'regex'|not a 'date-time'|Invalid datetime)",
        ours="^(200|403)",
    ),
    Allowed(
        "Looser validation",
        r'=\+\w|\w(\+|%0A)|" \w+"|"\w+( |\\n)"',
        nova="^400 .*(does not match '.*0-9|not one of .True)",
    ),
    Allowed("Looser validation", 'accessIPv[46]": ""', nova="^400 .*accessIPv"),
    Allowed("Allowed statuses", r"/(tags|metadata)\b", nova="^409 .* while it is in vm_state", ours="^(20|40[04])"),
    Allowed("Allowed statuses", '"os-stop"', nova="^409 .* vm_state rescued", ours="^202"),
    Allowed("Allowed statuses", '"evacuate"', nova="^409 .* vm_state (paused|suspended|res)", ours="^400"),
    Allowed("Reset state", place=r"(then )?server\.fault", nova="^<absent>", ours="An operator reset"),
    Allowed("Lists", place="then servers_links.href", ours="sort_key=.*sort_key="),
    Allowed("Looser validation", r"marker=(&|$)", nova=r"^400 .*[Mm]arker", ours="^200"),
    Allowed("Migration records", "GET /os-migrations", place="migrations(_links)?", nova=r"^(\[\]|<absent>)"),
    Allowed("Errors", "PUT /os-services/", nova="^400", ours="^404 This route does not exist at microversion"),
    Allowed(
        "Errors", r"GET /os-hypervisors/\S+/(search|servers)\?unknown", nova="^500 .*KeyError", ours="^(200|40[34])"
    ),
    Allowed("Errors", nova="^40[349]", ours="^400 Invalid input for"),
    Allowed("Keypairs", '"# A comment', nova="^400 Keypair data is invalid", ours="^(20[01]|409)"),
    Allowed("Case", r'"tags": .*"[AB]"', place="(then server.)?tags"),
    Allowed("Case", r'"(id|name)": "[A-Z]', nova="^409 .* already exists", ours="^20"),
    Allowed("Case", r'"(key_name|flavorRef)": "[A-Z]+"', nova="^20", ours="^400 (Invalid key_name|Flavor .* not be)"),
    Allowed("`injectNetworkInfo`", '"injectNetworkInfo"', nova="^500 .*NovaException", ours="^202"),
    Allowed("Names in URLs", "/tags/é", place="status code|(then server.)?tags"),
    Allowed("Server groups", '^admin .*"group": "<group>"', nova="^202", ours="^400 Instance group"),
    Allowed("Aggregates", '"availability_zone": null', nova="^400 .* empty named availability zone"),
)


def row_for(difference: Difference) -> str | None:
    return next((entry.row for entry in ALLOWED if entry.covers(difference)), None)
