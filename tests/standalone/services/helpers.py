"""Making images, networks and ports as a user does."""

OCTETS = {"Content-Type": "application/octet-stream"}


def queue_image(user, **fields):
    body = {"name": "disk", "disk_format": "raw", "container_format": "bare"} | fields
    return user.image.post("/v2/images", body, expect=201).json()["id"]


def upload(user, image_id, data, expect=204, **headers):
    return user.image.put(f"/v2/images/{image_id}/file", data=data, headers=OCTETS | headers, expect=expect)


def make_image(user, data=b"data", **fields):
    image_id = queue_image(user, **fields)
    upload(user, image_id, data)
    return image_id


def make(user, kind, expect=201, **fields):
    """A resource of the network service, or the error if one is expected."""
    reply = user.network.post(f"/v2.0/{kind.replace('_', '-')}s", {kind: fields}, expect=expect).json()
    return reply[kind if expect == 201 else "NeutronError"]


def make_network(user, cidr="192.0.2.0/24", **subnet):
    network_id = make(user, "network", name="net")["id"]
    make(user, "subnet", network_id=network_id, cidr=cidr, ip_version=6 if ":" in cidr else 4, **subnet)
    return network_id


def ids(items):
    return [item["id"] for item in items]


def addresses(port):
    return [address["ip_address"] for address in port["fixed_ips"]]
