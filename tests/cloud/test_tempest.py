"""Tempest's tests of interfaces and volume attachments. Its others of these log in to the guest."""

import re

from conformance.tempest.runner import run_tempest

SETTINGS = (
    "service_available.cinder=true",
    "compute.build_timeout=120",
    "volume.build_timeout=120",
    "compute-feature-enabled.volume_backed_live_migration=true",
    "volume.max_microversion=latest",
    "volume-feature-enabled.extend_attached_volume=true",
)
VOLUME_TESTS = (
    "AttachVolumeTestJSON.test_attach_detach_volume",
    "AttachVolumeTestJSON.test_list_get_volume_attachments",
    "AttachVolumeShelveTestJSON.test_attach_volume_shelved_or_offload_server",
    "AttachVolumeShelveTestJSON.test_detach_volume_shelved_or_offload_server",
    "AttachVolumeNegativeTest.test_delete_attached_volume",
    "AttachVolumeNegativeTest.test_attach_attached_volume_to_same_server",
    "AttachVolumeNegativeTest.test_attach_attached_volume_to_different_server",
    "VolumesAdminNegativeTest.test_update_attached_volume_with_nonexistent_volume_in_uri",
    "VolumesExtendAttachedTest.test_extend_attached_volume",
    "DeleteServersTestJSON.test_delete_server_while_in_attached_volume",
    "ServersNegativeTestJSON.test_create_server_from_non_bootable_volume",
    "ServerRescueNegativeTestJSON.test_rescued_vm_attach_volume",
    "ServerRescueNegativeTestJSON.test_rescued_vm_detach_volume",
    "ServerActionsTestOtherA.test_rebuild_server_with_volume_attached",
    "ServerActionsTestOtherA.test_resize_volume_backed_server_confirm",
    "ServerActionsTestOtherB.test_resize_server_revert_with_volume_attached",
    "LiveMigrationTest.test_volume_backed_live_migration",
    "ServerAddressesTestJSON.test_list_server_addresses",
    "ServerAddressesTestJSON.test_list_server_addresses_by_network",
)


def run(cloud, out, tests, *settings):
    regex = "|".join(rf"\.{re.escape(name)}\b" for name in tests)
    results = run_tempest(cloud, out, regex, [*SETTINGS, *settings], concurrency=min(3, len(tests)))
    outcomes = {".".join(name.split(".")[-2:]): outcome for name, outcome in results.items()}
    assert outcomes == dict.fromkeys(tests, "pass"), (out / "output.txt").read_text()[-20000:]


def test_volume_attachments_and_addresses(cloud, tmp_path):
    run(cloud, tmp_path / "run", VOLUME_TESTS)


def test_interfaces(cloud, tmp_path):
    # Its class skips unless logins are allowed, though this one test makes none.
    tests = ["AttachInterfacesV270Test.test_create_get_list_interfaces"]
    run(cloud, tmp_path / "run", tests, "validation.run_validation=true")
