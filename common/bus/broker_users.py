"""RabbitMQ's format for users and their permissions, which it loads at its start or from `import_definitions`."""

import base64
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

EVERYTHING = {"configure": ".*", "read": ".*", "write": ".*"}


@dataclass(frozen=True)
class BrokerUser:
    user: str
    password: str = field(repr=False)
    vhost: str
    permissions: Mapping[str, str] = field(default_factory=EVERYTHING.copy)


def definitions(users: Sequence[BrokerUser]) -> dict[str, object]:
    return {
        "users": [
            {
                "name": item.user,
                "password_hash": _salted_hash(item.password),
                "hashing_algorithm": "rabbit_password_hashing_sha256",
                "tags": "",
            }
            for item in users
        ],
        "permissions": [{"user": item.user, "vhost": item.vhost, **item.permissions} for item in users],
    }


def _salted_hash(password: str) -> str:
    salt = secrets.token_bytes(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()
