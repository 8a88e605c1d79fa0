"""SSH keys for the key pair API."""

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519


def public_key():
    key = ed25519.Ed25519PrivateKey.generate().public_key()
    return key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def add_keypair(user, name, text=None, **fields):
    body = {"keypair": {"name": name, "public_key": text or public_key(), **fields}}
    return user.compute.post("/os-keypairs", body, expect=201).json()["keypair"]
