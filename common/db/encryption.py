"""Columns whose values are encrypted before they reach the database.

A stored value is `aes-gcm:KEY_ID:BASE64`. An empty document is stored as it is, since it holds nothing.
"""

import base64
import hashlib
import os
import re
import weakref
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wharfinger.common.db.schema import Json
from wharfinger.common.errors import SetupError

SCHEME = "aes-gcm"
EMPTY = "{}"
KEY = re.compile(r"[0-9a-fA-F]{64}")
KEY_ID_LENGTH = 8
NONCE_BYTES = 12
OPTION = "[api_database] encryption_keys"
KEY_ADVICE = "`openssl rand -hex 32` makes a key."


class Keys:
    """The first key encrypts, and any key decrypts. So a key can be replaced while daemons run."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._ciphers = {
            hashlib.sha256(key).hexdigest()[:KEY_ID_LENGTH]: AESGCM(key) for key in map(bytes.fromhex, keys)
        }
        self.ids = list(self._ciphers)

    def encrypt(self, text: str) -> str:
        if not self.ids:
            raise SetupError(f"{OPTION} must be set, for the conductor and the API alike. {KEY_ADVICE}")
        nonce = os.urandom(NONCE_BYTES)
        encrypted = nonce + self._ciphers[self.ids[0]].encrypt(nonce, text.encode(), None)
        return f"{SCHEME}:{self.ids[0]}:{base64.b64encode(encrypted).decode()}"

    def decrypt(self, stored: str) -> str:
        if not stored.startswith(f"{SCHEME}:"):
            return stored
        _, key_id, body = stored.split(":", 2)
        if key_id not in self._ciphers:
            raise SetupError(f"{OPTION} lacks the key {key_id}, with which a stored value is encrypted.")
        try:
            encrypted = base64.b64decode(body)
            return self._ciphers[key_id].decrypt(encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], None).decode()
        except (InvalidTag, ValueError):
            raise SetupError("An encrypted value in the database is damaged.") from None


def checked(keys: Sequence[str]) -> Sequence[str]:
    if not all(map(KEY.fullmatch, keys)):
        raise SetupError(f"{OPTION}: expected keys of 64 hex digits, with commas between. {KEY_ADVICE}")
    return keys


# Keyed by dialect: a column type is given only the dialect of its engine, and no two engines share one.
_keys: weakref.WeakKeyDictionary[sa.Dialect, Keys] = weakref.WeakKeyDictionary()


def use_keys(engine: sa.Engine, keys: Sequence[str]) -> None:
    _keys[engine.dialect] = Keys(keys)


def keys_of(dialect: sa.Dialect) -> Keys:
    return _keys[dialect]


class EncryptedText(sa.TypeDecorator[str]):
    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _keys[dialect].encrypt(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else _keys[dialect].decrypt(value)


class EncryptedJson(Json):
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        text = super().process_bind_param(value, dialect)
        return text if text is None or text == EMPTY else _keys[dialect].encrypt(text)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return super().process_result_value(value and _keys[dialect].decrypt(value), dialect)


def is_encrypted(column: sa.Column[Any]) -> bool:
    return isinstance(column.type, EncryptedText | EncryptedJson)
