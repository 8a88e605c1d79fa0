"""SSH keys for the key pair API."""

from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from harness.http import User


def public_key() -> str:
    key = ed25519.Ed25519PrivateKey.generate().public_key()
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def add_keypair(user: User, name: str, text: str | None = None, **fields: object) -> Any:
    body = {"keypair": {"name": name, "public_key": text or public_key(), **fields}}
    return user.compute.post("/os-keypairs", body, expect=201).json()["keypair"]
