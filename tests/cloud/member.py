"""A user of the real services."""

from harness import Client, User, until

VOLUME_VERSION = "3.70"


class _VolumeClient(Client):
    def _session(self):
        session = super()._session()
        session.headers["OpenStack-API-Version"] = f"volume {VOLUME_VERSION}"
        return session


class Member(User):
    def __init__(self, *login):
        super().__init__(*login)
        (cinder,) = (service for service in self.token_body["catalog"] if service["type"] == "block-storage")
        self.volume = _VolumeClient(cinder["endpoints"][0]["url"], self.token)

    def add_image(self, data=b"An image.\n" * 100, **fields):
        asked = {"name": "image", "disk_format": "raw", "container_format": "bare", **fields}
        image_id = self.image.post("/v2/images", asked, expect=201).json()["id"]
        if data is not None:
            headers = {"Content-Type": "application/octet-stream"}
            self.image.put(f"/v2/images/{image_id}/file", data=data, headers=headers, expect=204)
        return image_id

    def add(self, kind, **fields):
        """Something of Neutron's."""
        path = f"/v2.0/{kind.replace('_', '-')}s"
        return self.network.post(path, {kind: fields}, expect=201).json()[kind]

    def add_network(self, cidr="192.168.0.0/24", **fields):
        network_id = self.add("network", **{"name": "own", **fields})["id"]
        self.add("subnet", network_id=network_id, cidr=cidr, ip_version=4)
        return network_id

    def add_port(self):
        return self.add("port", network_id=self.network_id)["id"]

    def port(self, port_id):
        return self.network.read(f"/v2.0/ports/{port_id}")["port"]

    def ports(self):
        return {port["id"]: port for port in self.network.read(f"/v2.0/ports?project_id={self.project_id}")["ports"]}

    def add_volume(self, *, bootable=False, **fields):
        asked = {"size": 1, **({"imageRef": self.image_id} if bootable else {}), **fields}
        volume_id = self.volume.post("/volumes", {"volume": asked}, expect=202).json()["volume"]["id"]
        return self.wait_for_volume(volume_id, "available")["id"]

    def volumes(self):
        return {volume["id"]: volume for volume in self.volume.read("/volumes/detail")["volumes"]}

    def wait_for_volume(self, volume_id, status):
        def has_status():
            volume = self.volume.read(f"/volumes/{volume_id}")["volume"]
            assert volume["status"] == status
            return volume

        return until(has_status, interval=0.2)

    def attach(self, server_id, volume_id, expect=200, **fields):
        asked = {"volumeAttachment": {"volumeId": volume_id, **fields}}
        return self.compute.post(f"/servers/{server_id}/os-volume_attachments", asked, expect=expect)

    def detach(self, server_id, volume_id, expect=202):
        return self.compute.delete(f"/servers/{server_id}/os-volume_attachments/{volume_id}", expect=expect)

    def attached(self, server_id):
        listed = self.compute.read(f"/servers/{server_id}/os-volume_attachments")["volumeAttachments"]
        return [item["volumeId"] for item in listed]
