import uuid

HOST = "OS-EXT-SRV-ATTR:host"
LIVE = {"host": None, "block_migration": "auto"}
NO_SUCH_ID = "00000000-0000-4000-8000-000000000000"


def unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def refusal(response, status):
    """The message of an error in Nova's form."""
    assert response.status_code == status, response.text
    (fault,) = response.json().values()
    assert fault["code"] == status
    assert fault["message"].isprintable()
    return fault["message"]


def act(user, server_id, action, body=None, version="2.100"):
    return user.compute.post(f"/servers/{server_id}/action", {action: body}, version=version)


def actions(user, server_id):
    """Their names, the oldest first."""
    listed = user.compute.read(f"/servers/{server_id}/os-instance-actions")["instanceActions"]
    return [action["action"] for action in reversed(listed)]


def add_image(user, data=b"x", **fields):
    asked = {"name": unique("image"), "disk_format": "raw", "container_format": "bare", **fields}
    image_id = user.image.post("/v2/images", asked, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    user.image.put(f"/v2/images/{image_id}/file", data=data, headers=headers, expect=204)
    return image_id


def set_quota(cloud, user, **limits):
    cloud.admin.compute.put(f"/os-quota-sets/{user.project_id}", {"quota_set": limits}, expect=200)


def pages(client, path, key, links=None, **options):
    """Every page of a list, by following its links."""
    while path:
        document = client.read(path, **options)
        yield document[key]
        path = next((link["href"] for link in document.get(links or f"{key}_links", ())), None)


def names(items):
    return [item["name"] for item in items]
