"""Placement's own policy files. They lie beside the Compute API's, which have the names that oslo.policy gives both."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from oslo_config import cfg
from oslo_policy.policy import RuleDefault

from wharfinger.common.config import loading, unknown_options
from wharfinger.common.errors import SetupError
from wharfinger.common.http.policy_files import read_rules

SECTION = "oslo_policy"
OWN_FILE, COMMON_FILE = "placement-policy.yaml", "policy.yaml"
OWN_FOLDER, COMMON_FOLDER = "placement-policy.d", "policy.d"


def register(conf: cfg.ConfigOpts) -> None:
    conf.set_default("policy_file", OWN_FILE, SECTION)
    conf.set_default("policy_dirs", [OWN_FOLDER], SECTION)


def check_common_files(conf: cfg.ConfigOpts, rules: Iterable[RuleDefault]) -> list[str]:
    """Refuses a rule that is meant for Placement and would not be read. Returns warnings about those that may be."""
    ours, warnings = {rule.name for rule in rules}, []
    shared = ours.intersection(unknown_options.nova_rules())
    for path, home in _common_files(conf):
        try:
            names = read_rules(path).keys() & ours
        except SetupError as error:
            # The Compute API's file may be closed to this user, and its mistakes must not stop this API.
            warnings.append(f"{error} Placement does not use that file: its own rules go in {home}.")
            continue
        if misplaced := sorted(names - shared):
            listed = misplaced[0] + (f" and {len(misplaced) - 1} more" if misplaced[1:] else "")
            raise SetupError(
                f"{path} is for the Compute API, but has rules of Placement: {listed}. Move them to {home}, "
                "and copy there the rules that they cite."
            )
        if names and not home.exists():
            warnings.append(f"{path} sets {', '.join(sorted(names))} for the Compute API only. Placement reads {home}.")
    return warnings


def _common_files(conf: cfg.ConfigOpts) -> Iterator[tuple[Path, Path]]:
    """Each with the place for its rules. An operator who has named Placement's files has already chosen."""
    if not loading.is_set(conf, SECTION, "policy_file") and (found := conf.find_file(COMMON_FILE)):
        yield Path(found), Path(conf.find_file(OWN_FILE) or Path(found).with_name(OWN_FILE))
    if not loading.is_set(conf, SECTION, "policy_dirs") and (found := conf.find_file(COMMON_FOLDER)):
        own = Path(conf.find_file(OWN_FOLDER) or Path(found).with_name(OWN_FOLDER))
        yield from ((path, own / path.name) for path in sorted(Path(found).glob("[!.]*")) if path.is_file())
