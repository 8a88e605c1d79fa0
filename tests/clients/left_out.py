"""The clients' functional tests that are not run on `wharfinger up`, by reason."""

NEEDS_NEIGHBOURS = "It makes a volume or a floating IP, so test_with_neighbours.py runs it."

SDK_COMPUTE = {
    NEEDS_NEIGHBOURS: ("TestServerAdmin.test_server", "TestServerVolumeAttachment.test_volume_attachment"),
}

SDK_CLOUD_LAYER = {
    "Its first line skips it, on any cloud.": (
        "TestCompute.test_attach_detach_volume",
        "TestCompute.test_attach_volume_create_snapshot",
        "TestCompute.test_create_boot_attach_volume",
        "TestCompute.test_create_boot_from_volume_image",
        "TestCompute.test_create_boot_from_volume_preexisting",
        "TestCompute.test_create_boot_from_volume_preexisting_terminate",
        "TestCompute.test_create_terminate_volume_image",
    ),
}

COMMAND = {
    NEEDS_NEIGHBOURS: (
        "ServerTests.test_boot_from_volume",
        "ServerTests.test_server_add_remove_volume",
        "ServerTests.test_server_attach_detach_floating_ip",
        "ServerTests.test_server_boot_from_volume",
        "ServerTests.test_server_boot_with_bdm_image",
        "ServerTests.test_server_boot_with_bdm_image_legacy",
        "ServerTests.test_server_boot_with_bdm_snapshot",
        "ServerTests.test_server_boot_with_bdm_snapshot_legacy",
        "ServerTests.test_server_boot_with_bdm_volume",
        "ServerTests.test_server_boot_with_bdm_volume_legacy",
    ),
}
