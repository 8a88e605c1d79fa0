"""What the tests of all clients share."""

import subprocess
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness.machine import environment

ROOT = Path(__file__).parents[2]


def client_environment(folder, **extra):
    # Each `openstack` command and Ansible task is a process, which should not compile its imports again.
    return environment(OS_CLIENT_CONFIG_FILE=str(folder / "clouds.yaml"), PYTHONDONTWRITEBYTECODE="", **extra)


def run(command, folder, env):
    """Returns what the command prints. It must succeed."""
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-20000:]
    return done.stdout


def write_public_key(path):
    key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    path.write_text(f"{key.decode()} deploy@example.org\n")
    return path


def contents(cloud):
    """The names or IDs of all that a client could leave behind."""
    admin = cloud.admin
    lists = {
        "servers": admin.compute.read("/servers?all_tenants=1")["servers"],
        "flavors": admin.compute.read("/flavors?is_public=None")["flavors"],
        "groups": admin.compute.read("/os-server-groups?all_projects=1")["server_groups"],
        "aggregates": admin.compute.read("/os-aggregates")["aggregates"],
        "keypairs": [
            row["keypair"] for user in (admin, cloud.demo) for row in user.compute.read("/os-keypairs")["keypairs"]
        ],
        "images": admin.image.read("/v2/images")["images"],
        "networks": admin.network.read("/v2.0/networks")["networks"],
        "ports": admin.network.read("/v2.0/ports")["ports"],
    }
    return {kind: sorted(item["name"] or item["id"] for item in items) for kind, items in lists.items()}


def assert_sound(cloud):
    cloud.assert_consistent()
    assert "The books balance." in cloud.openstack("wharfinger", "audit")
    assert "Traceback" not in cloud.logs()
