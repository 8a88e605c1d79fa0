"""A host's signature on what it sends.

oslo.messaging does not tell a listener who sent a message, so each batch from a host names its host and is signed with
that host's Ed25519 key. Only the host has the private key: no database and no bus holds anything that can sign.
"""

import zlib
from collections.abc import Mapping

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from wharfinger.common.protocol.messages import Signed

KEY_BYTES = 32


class Signer:
    """Keys are hexadecimal, here and wherever they are stored."""

    def __init__(self, host_id: str, private_key: str) -> None:
        self.host_id = host_id
        self._key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(private_key))

    @property
    def public_key(self) -> str:
        return self._key.public_key().public_bytes_raw().hex()

    def sign(self, batch: str) -> Signed:
        content = batch.encode()
        return Signed(host_id=self.host_id, batch=msgspec.Raw(content), signature=self._key.sign(content))


def is_authentic(signed: Signed, public_key: str) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_key)).verify(signed.signature, bytes(signed.batch))
    except InvalidSignature:
        return False
    return True


def keys_digest(keys: Mapping[str, str]) -> int:
    return zlib.crc32(msgspec.json.encode(keys, order="sorted"))
