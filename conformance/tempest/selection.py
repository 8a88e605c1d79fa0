"""Which of Tempest's compute tests run: all except those listed here, each with a reason."""

from pathlib import Path
from typing import NamedTuple

COMPUTE = r"tempest\.(serial_tests\.)?api\.compute\."


def since(minor: int) -> range:
    return range(minor, 1000)


class Exclusion(NamedTuple):
    reason: str
    # Regular expressions, each searched for in a test's ID.
    tests: tuple[str, ...]
    # The values of --microversion to which this applies, as minor numbers.
    minors: range = since(1)


EXCLUSIONS = (
    Exclusion(
        "They race with a snapshot or a live migration, which the fake driver finishes in milliseconds.",
        (
            r"\.test_delete_saving_image",
            r"\.test_create_second_image_when_first_image_is_being_saved",
            r"\.test_live_migration_by_project_manager",
        ),
    ),
    Exclusion("A fake guest has no screen.", (r"\.test_novnc\[",)),
    # Real Nova would fail the remaining tests too.
    Exclusion(
        "Tempest's schemas of hypervisors stop at 2.53, and it calls two routes that ended with 2.87.",
        (
            r"\.test_(get|list|get_list|list_show)_(hypervisor_(list_|show_)?details|detail_hypervisors)",
            r"\.test_get_hypervisor_(stats|uptime)",
            r"\.AggregatesAdminTest(JSON|V241)\.",
        ),
        since(88),
    ),
    Exclusion("It asks for a generated key.", (r"\.test_keypairsv22_create_list_show_with_type",), since(92)),
    Exclusion(
        "Tempest's schema expects the hint `group` to be a string, but Nova shows each hint as a list.",
        (r"\.test_create_server_with_scheduler_hint_group", r"\.ServersAffinityTest\."),
        since(100),
    ),
    Exclusion("Tempest's client has no schemas of tags.", (r"\.ServerTagsTestJSON\.",), since(99)),
)


def passed_on_nova() -> list[str]:
    lines = Path(__file__).with_name("passed_on_nova.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def regex(microversion: str) -> str:
    minor = int(microversion.removeprefix("2."))
    excluded = "|".join(test for row in EXCLUSIONS if minor in row.minors for test in row.tests)
    return f"^(?!.*({excluded})){COMPUTE}"
