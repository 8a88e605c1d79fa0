"""Which of Tempest's compute tests run: all of them, but for those that are listed here with a reason."""

from typing import NamedTuple

COMPUTE = r"tempest\.(serial_tests\.)?api\.compute\."


def since(minor):
    return range(minor, 1000)


class LeftOut(NamedTuple):
    reason: str
    # Regular expressions, each searched for in a test's ID.
    tests: tuple[str, ...]
    # The minimum microversions at which the reason holds, by their minor numbers.
    minors: range = since(1)


LEFT_OUT = (
    LeftOut(
        "They call the image, network or volume proxies, which ended at 2.35 and are not served.",
        (
            r"compute\.(floating_ips|security_groups)\.",
            r"\.test_(networks|tenant_networks|security_groups)\.",
            r"\.test_(image_metadata|list_image)",
            r"\.(ImagesDeleteNegativeTestJSON|ServerRescueTestJSONUnderV235)\.",
        ),
    ),
    LeftOut(
        "Below 2.36 they watch their snapshots through the image proxy.",
        (r"\.test_images(_oneserver)?\.", r"\.ServerStableDeviceRescueTest", r"\.test_delete_image_that_is_not_yet"),
        range(1, 36),
    ),
    LeftOut(
        "They race with a snapshot or a live migration, and the fake driver's are over in milliseconds.",
        (
            r"\.test_delete_saving_image",
            r"\.test_create_second_image_when_first_image_is_being_saved",
            r"\.test_live_migration_by_project_manager",
        ),
    ),
    LeftOut("A fake guest has no screen.", (r"\.test_novnc\[",)),
    # Real Nova would fail the rest too.
    LeftOut(
        "Tempest's schemas of hypervisors stop at 2.53, and it calls two routes that ended with 2.87.",
        (
            r"\.test_(get|list|get_list|list_show)_(hypervisor_(list_|show_)?details|detail_hypervisors)",
            r"\.test_get_hypervisor_(stats|uptime)",
            r"\.AggregatesAdminTest(JSON|V241)\.",
        ),
        since(88),
    ),
    LeftOut("It asks for a generated key.", (r"\.test_keypairsv22_create_list_show_with_type",), since(92)),
    LeftOut(
        "Tempest's schema wants the hint `group` shown as text, and Nova shows each hint as a list.",
        (r"\.test_create_server_with_scheduler_hint_group", r"\.ServersAffinityTest\."),
        since(100),
    ),
    LeftOut("Tempest's client has no schemas of tags.", (r"\.ServerTagsTestJSON\.",), since(99)),
)


def regex(microversion):
    minor = int(microversion.removeprefix("2."))
    unwanted = "|".join(test for row in LEFT_OUT if minor in row.minors for test in row.tests)
    return f"^(?!.*({unwanted})){COMPUTE}"
