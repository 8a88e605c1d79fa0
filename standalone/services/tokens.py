"""Signed tokens. Only the key is stored, so a token survives a restart. Its roles are looked up at each check."""

import base64
import hmac
import secrets
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from wharfinger.standalone.services.directory import roles_on
from wharfinger.standalone.services.records import Project, RevokedToken, Setting, User
from wharfinger.standalone.services.store import Store

KEY = "token key"
PREFIX = "wf"
# How long a service may go on with work that a user started, as in Keystone.
GRACE_SECONDS = 2 * 24 * 3600


class Claims(msgspec.Struct, frozen=True, array_like=True):
    user_id: str
    project_id: str | None
    methods: tuple[str, ...]
    issued_at: int
    expires_at: int
    # The token's own audit ID, then that of the first token in the chain that it was issued from.
    audit_ids: tuple[str, ...]


@dataclass(frozen=True)
class Token:
    claims: Claims
    user: User
    project: Project | None
    roles: list[str]


class Tokens:
    def __init__(self, store: Store, lifetime: int, now: Callable[[], float]) -> None:
        self._store = store
        self._lifetime = lifetime
        self._now = now
        with store.change() as change:
            key = store.get(Setting, KEY) or change.put(Setting(id=KEY, value=secrets.token_hex(32)))
        self._key = bytes.fromhex(key.value)

    def issue(self, user: User, project_id: str | None, parent: Claims | None = None) -> str:
        """A token issued from a parent token expires with the parent, so exchanging tokens never extends a login."""
        now = int(self._now())
        claims = Claims(
            user_id=user.id,
            project_id=project_id,
            methods=("token", "password") if parent else ("password",),
            issued_at=now,
            expires_at=parent.expires_at if parent else now + self._lifetime,
            audit_ids=(secrets.token_urlsafe(16), *(parent.audit_ids[-1:] if parent else ())),
        )
        return self._sign(PREFIX + base64.urlsafe_b64encode(msgspec.msgpack.encode(claims)).decode())

    def check(self, text: str, *, allow_expired: bool = False) -> Token | None:
        payload = text.partition(".")[0]
        if not (text.isascii() and hmac.compare_digest(text, self._sign(payload))):
            return None
        claims = msgspec.msgpack.decode(base64.urlsafe_b64decode(payload.removeprefix(PREFIX)), type=Claims)
        expired = self._now() >= claims.expires_at + (GRACE_SECONDS if allow_expired else 0)
        revoked = any(self._store.get(RevokedToken, audit_id) for audit_id in claims.audit_ids)
        user = self._store.get(User, claims.user_id)
        if expired or revoked or not (user and user.enabled):
            return None
        if claims.project_id is None:
            return Token(claims, user, None, [])
        project = self._store.get(Project, claims.project_id)
        roles = roles_on(user, claims.project_id)
        return Token(claims, user, project, roles) if project and project.enabled and roles else None

    def revoke(self, claims: Claims) -> None:
        with self._store.change() as change:
            for old in self._store.all(RevokedToken):
                if old.forget_at < self._now():
                    change.drop(old)
            change.put(RevokedToken(id=claims.audit_ids[0], forget_at=claims.expires_at + GRACE_SECONDS))

    def _sign(self, payload: str) -> str:
        return f"{payload}.{hmac.digest(self._key, payload.encode(), 'sha256').hex()}"
