"""Where Placement's policy files are. oslo.policy's default names belong to the Compute API, in the same directory."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from oslo_config import cfg
from oslo_policy.policy import RuleDefault

from wharfinger.common.config import loading, unknown_options
from wharfinger.common.errors import SetupError
from wharfinger.common.http.policy import SECTION, read_rules

PLACEMENT_FILE, COMPUTE_FILE = "placement-policy.yaml", "policy.yaml"
PLACEMENT_FOLDER, COMPUTE_FOLDER = "placement-policy.d", "policy.d"


def register(conf: cfg.ConfigOpts) -> None:
    conf.set_default("policy_file", PLACEMENT_FILE, SECTION)
    conf.set_default("policy_dirs", [PLACEMENT_FOLDER], SECTION)


def check_compute_files(conf: cfg.ConfigOpts, rules: Iterable[RuleDefault]) -> list[str]:
    """Refuse a Placement rule in the Compute API's files. Return warnings about rules that both APIs have."""
    placement_names, warnings = {rule.name for rule in rules}, []
    shared = placement_names.intersection(unknown_options.nova_rules())
    for path, right_path in _compute_files(conf):
        try:
            names = read_rules(path).keys() & placement_names
        except SetupError as error:
            # This user may not be allowed to read the Compute API's file, and its mistakes must not stop Placement.
            warnings.append(f"{error} Placement does not use that file: its own rules go in {right_path}.")
            continue
        if misplaced := sorted(names - shared):
            listed = misplaced[0] + (f" and {len(misplaced) - 1} more" if misplaced[1:] else "")
            raise SetupError(
                f"{path} is for the Compute API, but has rules of Placement: {listed}. Move them to {right_path}, "
                "and copy there the rules that they refer to."
            )
        if names and not right_path.exists():
            listed = ", ".join(sorted(names))
            warnings.append(f"{path} sets {listed} for the Compute API only. Placement reads {right_path}.")
    return warnings


def _compute_files(conf: cfg.ConfigOpts) -> Iterator[tuple[Path, Path]]:
    """Each file, with the matching file of Placement. There are none if the operator has named Placement's files."""
    if not loading.is_set(conf, SECTION, "policy_file") and (found := conf.find_file(COMPUTE_FILE)):
        yield Path(found), Path(conf.find_file(PLACEMENT_FILE) or Path(found).with_name(PLACEMENT_FILE))
    if not loading.is_set(conf, SECTION, "policy_dirs") and (found := conf.find_file(COMPUTE_FOLDER)):
        folder = Path(conf.find_file(PLACEMENT_FOLDER) or Path(found).with_name(PLACEMENT_FOLDER))
        yield from ((path, folder / path.name) for path in sorted(Path(found).glob("[!.]*")) if path.is_file())
