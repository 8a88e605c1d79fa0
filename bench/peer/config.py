"""The peer's ports, passwords and configuration files.

Nova has its defaults, with native threads and classic queues, and without notifications, consoles or quotas.
"""

import secrets
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from wharfinger.standalone import mariadb, rabbitmq
from wharfinger.standalone.layout import ADDRESS

CLOUD_NAME = "peer"
REGION = "RegionOne"
# Of each of Nova's and Placement's services.
WORKERS = 2
LISTENERS = ("mariadb", "rabbitmq", "epmd", "erlang", "memcached", "keystone", "nova-api", "placement", "stubs")
DATABASES = ("keystone", "placement", "nova_api", "nova", "nova_cell0")
# Placement's settings for provider trees with many children. Without them, one such search takes half a minute.
WIDE_TREES = """
[placement]
max_allocation_candidates = 1000
allocation_candidates_generation_strategy = breadth-first
[workarounds]
optimize_for_wide_provider_trees = true
"""


@dataclass(frozen=True)
class Layout:
    folder: Path
    first_port: int
    hosts: list[str]
    # For the administrator, MariaDB and RabbitMQ.
    password: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    @property
    def etc(self) -> Path:
        return self.folder / "etc"

    @property
    def ports(self) -> dict[str, int]:
        return {name: self.first_port + offset for offset, name in enumerate(LISTENERS)}

    @property
    def database_account(self) -> mariadb.Account:
        return mariadb.Account("peer", self.password, None)

    @property
    def bus_account(self) -> rabbitmq.Account:
        return rabbitmq.Account("peer", self.password, "nova")

    def url(self, listener: str) -> str:
        return f"http://{ADDRESS}:{self.ports[listener]}"

    def database_url(self, database: str = "") -> str:
        return self.database_account.url(self.ports["mariadb"]) + database


def write_files(layout: Layout, *, wide_trees: bool) -> None:
    """Write the services' files in `etc`, and a clouds.yaml."""
    folder, memcached = layout.folder, f"{ADDRESS}:{layout.ports['memcached']}"
    auth = {
        "auth_url": f"{layout.url('keystone')}/v3",
        "username": "admin",
        "password": layout.password,
        "project_name": "admin",
        "user_domain_id": "default",
        "project_domain_id": "default",
    }
    login = "\n".join(f"{name} = {value}" for name, value in {"auth_type": "password", **auth}.items())
    authtoken = f"""
[keystone_authtoken]
{login}
www_authenticate_uri = {auth["auth_url"]}
memcached_servers = {memcached}
service_token_roles_required = true
service_token_roles = admin
"""
    cache = f"""
[cache]
enabled = true
backend = dogpile.cache.memcached
memcache_servers = {memcached}
"""
    keystone = f"""
[database]
connection = {layout.database_url("keystone")}
[token]
expiration = 86400
[fernet_tokens]
key_repository = {folder}/fernet
[fernet_receipts]
key_repository = {folder}/fernet
[credential]
key_repository = {folder}/fernet
{cache}"""
    placement = f"""
[placement_database]
connection = {layout.database_url("placement")}
{authtoken}{WIDE_TREES if wide_trees else ""}"""
    compute = f"""
[DEFAULT]
my_ip = {ADDRESS}
host = controller
state_path = {folder}
transport_url = {layout.bus_account.url(layout.ports["rabbitmq"])}
compute_driver = fake.FakeDriverWithoutFakeNodes
graceful_shutdown_timeout = 3
manager_shutdown_timeout = 0
[oslo_concurrency]
lock_path = {folder}
[oslo_messaging_notifications]
driver = noop
[conductor]
workers = {WORKERS}
[scheduler]
workers = {WORKERS}
[filter_scheduler]
shuffle_best_same_weighed_hosts = true
[quota]
instances = -1
cores = -1
ram = -1
[vnc]
enabled = false
[placement]
{login}
[neutron]
{login}
{cache}{authtoken}"""
    # nova-compute does not start if its configuration names a database.
    nova = f"""{compute}
[api_database]
connection = {layout.database_url("nova_api")}
[database]
connection = {layout.database_url("nova")}
"""
    files = {"keystone": keystone, "placement": placement, "compute": compute, "nova": nova}
    for host in layout.hosts:
        (folder / host).mkdir()
        files[host] = f"[DEFAULT]\nhost = {host}\nstate_path = {folder / host}\n"
    layout.etc.mkdir()
    for name, text in files.items():
        (layout.etc / f"{name}.conf").write_text(text)
    (folder / "clouds.yaml").write_text(yaml.safe_dump({"clouds": {CLOUD_NAME: {"region_name": REGION, "auth": auth}}}))
