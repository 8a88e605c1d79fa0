"""What a stand-alone cloud starts with: three accounts, the catalog, the network `private` and the image `demo`.

Call `seed` on every run, before the services start. Each step can be repeated, so a run that was killed half-way is
finished by the next. A network or image that the user has deleted stays deleted.
"""

import contextlib
import hashlib
import io
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from wharfinger.common.errors import SetupError
from wharfinger.standalone.services import addresses
from wharfinger.standalone.services.directory import DOMAIN, Directory
from wharfinger.standalone.services.identity_api import CATALOG, REGION
from wharfinger.standalone.services.images import CHUNK_BYTES, Images
from wharfinger.standalone.services.records import DeletedImage, Image, Network, Project, Setting, Subnet, User, new_id
from wharfinger.standalone.services.store import Store

__all__ = ["PLACEHOLDER", "REGION", "Account", "Seeded", "seed"]

PLACEHOLDER = b"This image boots nothing. The fake driver does not mind.\n"
PRIVATE_CIDR = "10.0.0.0/16"
QCOW2_MAGIC = b"QFI\xfb"


@dataclass(frozen=True, kw_only=True)
class Account:
    username: str
    password: str = field(repr=False)
    project_name: str
    user_id: str
    project_id: str

    def auth_options(self, auth_url: str) -> dict[str, str]:
        """The options that log this account in, for any section that keystoneauth reads."""
        return {
            "auth_type": "password",
            "auth_url": auth_url,
            "username": self.username,
            "password": self.password,
            "project_name": self.project_name,
            "user_domain_id": DOMAIN["id"],
            "project_domain_id": DOMAIN["id"],
        }


@dataclass(frozen=True, kw_only=True)
class Seeded:
    admin: Account
    demo: Account
    service: Account
    network_id: str
    image_id: str | None


def seed(
    folder: Path,
    endpoints: Mapping[str, str],
    demo_image: Path | bytes | None,
    *,
    image_properties: Mapping[str, str] | None = None,
) -> Seeded:
    """`endpoints` is the whole catalog, as a URL for each service type. A real image replaces the placeholder."""
    with contextlib.closing(Store(folder)) as store:
        with store.change() as change:
            change.put(Setting(id=CATALOG, value=dict(endpoints)))
        admin = _account(store, "admin", project_name="admin", role="admin")
        try:
            image_id = _demo_image(store, admin.project_id, demo_image, dict(image_properties or {}))
        except OSError as error:
            raise SetupError(f"Cannot store the demo image: {error}") from error
        return Seeded(
            admin=admin,
            demo=_account(store, "demo", project_name="demo", role="member"),
            service=_account(store, "wharfinger", project_name="service", role="service"),
            network_id=_private_network(store, admin.project_id),
            image_id=image_id,
        )


def _account(store: Store, username: str, *, project_name: str, role: str) -> Account:
    key = f"password of {username}"
    with store.change() as change:
        password = (store.get(Setting, key) or change.put(Setting(id=key, value=secrets.token_hex(20)))).value
    directory = Directory(store)
    project = directory.named(Project, project_name) or directory.add_project(name=project_name)
    user = directory.named(User, username) or directory.add_user(name=username, password=password)
    directory.grant(user.id, project.id, role)
    return Account(
        username=username, password=password, project_name=project_name, user_id=user.id, project_id=project.id
    )


def _private_network(store: Store, project_id: str) -> str:
    if known := store.get(Setting, "private network"):
        return str(known.value)
    cidr = addresses.parse_cidr(PRIVATE_CIDR, 4)
    subnet = Subnet(
        id=new_id(),
        project_id=project_id,
        name="private",
        network_id=new_id(),
        ip_version=4,
        cidr=PRIVATE_CIDR,
        gateway_ip=str(cidr[1]),
        allocation_pools=addresses.allocation_pools(cidr, cidr[1], None),
    )
    with store.change() as change:
        change.put(subnet)
        change.put(
            Network(id=subnet.network_id, project_id=project_id, name="private", shared=True, subnets=(subnet.id,))
        )
        change.put(Setting(id="private network", value=subnet.network_id))
    return subnet.network_id


def _demo_image(store: Store, owner: str, data: Path | bytes | None, properties: dict[str, str]) -> str | None:
    known = store.get(Setting, "demo image")
    image = store.get(Image, known.value) if known else None
    if known and not image:
        return None
    unfinished = image is None or image.size is None
    if data is None or not (unfinished or (isinstance(data, Path) and _is_placeholder(image))):
        return image.id if image and not unfinished else None
    images = Images(store)
    with data.open("rb") if isinstance(data, Path) else io.BytesIO(data) as file:
        disk_format = "qcow2" if file.read(len(QCOW2_MAGIC)) == QCOW2_MAGIC else "raw"
        file.seek(0)
        new = Image(
            id=new_id(),
            name="demo",
            owner=owner,
            visibility="public",
            disk_format=disk_format,
            container_format="bare",
            properties=properties,
        )
        with store.change() as change:
            if image:
                change.drop(image)
                change.put(DeletedImage(id=image.id))
            change.put(new)
            change.put(Setting(id="demo image", value=new.id))
        return images.upload(new.id, iter(lambda: file.read(CHUNK_BYTES), b"")).id


def _is_placeholder(image: Image | None) -> bool:
    return image is not None and image.os_hash_value == hashlib.sha512(PLACEHOLDER).hexdigest()
