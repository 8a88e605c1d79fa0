"""Nova's unified limits: the names that Keystone has for our quotas, and what a missing limit means."""

from dataclasses import dataclass

import os_resource_classes

from wharfinger.apidb.catalog.quotas import UNLIMITED, Amounts, Quota
from wharfinger.common.model import CLASS

SERVERS = "servers"
# As in Nova, only the registered limits of these apply, and no project has its own.
SAME_FOR_ALL = {
    "metadata_items": "server_metadata_items",
    "key_pairs": "server_key_pairs",
    "server_groups": "server_groups",
    "server_group_members": "server_group_members",
    "injected_files": "server_injected_files",
    "injected_file_content_bytes": "server_injected_file_content_bytes",
    "injected_file_path_bytes": "server_injected_file_path_bytes",
}
# Keystone's name for each quota. Resource classes have the same names in both.
NAMES = {"instances": SERVERS, **SAME_FOR_ALL}
# The API shows these limits under the old names, although a flavor's vCPUs and its VCPU resource may differ.
SHOWN_AS = {"cores": f"{CLASS}VCPU", "ram": f"{CLASS}MEMORY_MB"}
NAME_PATTERN = rf"^({'|'.join(NAMES.values())}|{CLASS}(CUSTOM_[A-Z0-9_]+|{'|'.join(os_resource_classes.STANDARDS)}))$"


def combined(registered: Amounts, of_project: Amounts) -> dict[str, int]:
    return {**registered, **{name: limit for name, limit in of_project.items() if name not in SAME_FOR_ALL.values()}}


def shown(limits: Amounts) -> dict[str, int]:
    """As in Nova, a missing limit is shown as 0, even if it is not enforced."""
    return {ours: limits.get(theirs, 0) for ours, theirs in (NAMES | SHOWN_AS).items()}


@dataclass(frozen=True)
class Strategy:
    """A resource that has no limit in Keystone is either unlimited, or cannot be used at all."""

    # Whether the listed resources are those that cannot be used, instead of all the others.
    requires_listed: bool
    listed: frozenset[str]

    def quota(self, limits: Amounts, project_id: str, user_id: str) -> Quota:
        if_listed, otherwise = (0, UNLIMITED) if self.requires_listed else (UNLIMITED, 0)
        known = {**dict.fromkeys(self.listed, if_listed), **limits}
        ours = {name: limit for name, limit in known.items() if name.startswith(CLASS)}
        ours |= {name: known.get(theirs, otherwise) for name, theirs in NAMES.items()}
        return Quota(project_id, user_id, ours | dict.fromkeys(SHOWN_AS, UNLIMITED), {}, unlisted=otherwise)
