"""A volume driver for Cinder that keeps no data. Each export is a file, exports/VOLUME/HOST."""

import os
from pathlib import Path

from cinder import exception
from cinder.volume import driver

HOSTS = Path(os.environ["FAKE_HOSTS"])
EXPORTS = Path("exports")


class Store(driver.VolumeDriver):
    def _nothing(self, *arguments, **options):
        return None

    check_for_setup_error = create_volume = delete_volume = extend_volume = _nothing
    create_snapshot = delete_snapshot = create_volume_from_snapshot = create_cloned_volume = _nothing
    create_export = ensure_export = remove_export = _nothing

    def clone_image(self, context, volume, image_location, image_meta, image_service):
        if image_meta["properties"].get("fail_on_volume"):
            raise exception.VolumeBackendAPIException(data="Told to fail with this image.")
        return None, True

    def initialize_connection(self, volume, connector):
        if (HOSTS / connector["host"] / "fail/export").exists():
            raise exception.VolumeBackendAPIException(data="Told to fail each export.")
        (EXPORTS / volume.id).mkdir(parents=True, exist_ok=True)
        (EXPORTS / volume.id / connector["host"]).touch()
        return {"driver_volume_type": "iscsi", "data": {"auth_password": "chap-secret"}}

    def terminate_connection(self, volume, connector, **options):
        hosts = [each.connector["host"] for each in volume.volume_attachment if each.connector]
        if not (volume.multiattach and hosts.count(connector["host"]) > 1):
            (EXPORTS / volume.id / connector["host"]).unlink(missing_ok=True)

    def get_volume_stats(self, refresh=False):
        names = {"volume_backend_name": "store", "vendor_name": "None", "driver_version": "1"}
        room = {"total_capacity_gb": 1 << 20, "free_capacity_gb": 1 << 20, "reserved_percentage": 0}
        return {**names, **room, "storage_protocol": "iSCSI", "multiattach": True}
