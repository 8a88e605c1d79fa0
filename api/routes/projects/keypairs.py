"""Keypairs. They belong to a user, not to a project, and a private key is never stored."""

from typing import Any

import sqlalchemy as sa

from wharfinger.api import public_keys, quotas
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.paging import Paged
from wharfinger.api.project_limits import WAIT_SECONDS
from wharfinger.api.routing import Document, Route, Target
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice, Text, WordOr
from wharfinger.api.validation.schema import Field, Object, Query, wrapped
from wharfinger.api.versions import LEGACY, since, until
from wharfinger.api.views import View, ViewField, always, to_microsecond
from wharfinger.apidb.catalog import keypairs as store
from wharfinger.apidb.catalog.keypairs import KeypairRecord
from wharfinger.apidb.catalog.quotas import QuotaLoader
from wharfinger.apidb.notifications import resources
from wharfinger.apidb.paging import SortKey
from wharfinger.apidb.schema.catalog_tables import keypairs
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version

SUMMARY = View[KeypairRecord](
    ViewField("name", lambda keypair, _: keypair.name),
    ViewField("public_key", lambda keypair, _: keypair.public_key),
    ViewField("fingerprint", lambda keypair, _: keypair.fingerprint),
    ViewField("type", lambda keypair, _: keypair.type, since("2.2")),
)
CREATED = View[KeypairRecord](*SUMMARY.rows, ViewField("user_id", lambda keypair, _: keypair.user_id))
DETAIL = View[KeypairRecord](
    *CREATED.rows,
    ViewField("id", lambda keypair, _: keypair.id),
    ViewField("created_at", lambda keypair, _: to_microsecond(keypair.created_at)),
    ViewField("updated_at", always(None)),
    ViewField("deleted_at", always(None)),
    ViewField("deleted", always(False)),
)


def _name(marks: str) -> Text:
    # No URL can name `.` or `..`, so such a keypair could never be deleted.
    pattern = rf"(?! |\.\.?$)[A-Za-z0-9 {marks}]+(?<! )"
    return Text(1, 255, pattern, must=f"be letters, digits, inner spaces and {marks}")


_OLD_NAME, _NAME = _name("_-"), _name("@._-")


def _name_before_2_92(value: Any, version: Version) -> str:
    """The legacy root already takes the marks of 2.92."""
    return _NAME(field_types.trimmed_name(value, version), version) if version == LEGACY else _OLD_NAME(value, version)


USER_ID = WordOr([""], field_types.NAME)


class NewKeypair(Object):
    name = Field(_name_before_2_92, required=True).changed("2.92", _NAME)
    public_key = Field(Text(0, 65535), required=since("2.92"))
    type = Field(Choice(("ssh", "x509")), since("2.2"), default="ssh")
    user_id = Field(USER_ID, since("2.10"))


class UserQuery(Query, strict=since("2.75")):
    user_id = Field(USER_ID, since("2.10"))


class ListQuery(UserQuery, Paged, paged=since("2.35")):
    pass


CREATE = wrapped("keypair", NewKeypair)


def _owner(call: Call, given: NewKeypair | UserQuery) -> Target:
    return {"user_id": given.user_id or call.caller.user_id}


def index(call: Call, query: ListQuery) -> Document:
    user_id, order = call.target["user_id"], [SortKey(keypairs.c.name)]
    page = query.read_page(
        call, store.KEYPAIRS, [store.owned_by(user_id)], order, lambda name: store.named(user_id, name)
    )
    return {
        "keypairs": [{"keypair": shown} for shown in SUMMARY.all(call, page)],
        **query.links(call, "keypairs_links", page, lambda keypair: keypair.name),
    }


def show(call: Call, _: UserQuery) -> Document:
    if keypair := call.read(store.find_keypair, call.target["user_id"], call.path["name"]):
        return {"keypair": DETAIL.one(call, keypair)}
    raise not_found("Keypair", call.path["name"])


def create(call: Call, body: NewKeypair) -> Document:
    user_id = call.target["user_id"]
    key_type, public_key, secret = body.type, body.public_key, {}
    if public_key is None:
        with call.backend.fairness.large.holding(call.project_id, WAIT_SECONDS):
            public_key, secret["private_key"] = public_keys.generate(key_type, user_id)
    try:
        keypair = KeypairRecord(
            user_id=user_id,
            name=body.name,
            type=key_type,
            public_key=public_key,
            fingerprint=public_keys.fingerprint(key_type, public_key),
            created_at=call.now,
        )
        quota = quotas.loader(call, call.project_id, keypair.user_id)
        call.write(lambda connection: _add(call, connection, keypair, quota, "create" if secret else "import"))
    except public_keys.BadKey as problem:
        raise HttpError(400, f"Keypair data is invalid: {problem}") from None
    except store.KeypairExists:
        raise HttpError(409, f"Key pair '{body.name}' already exists.") from None
    return {"keypair": CREATED.one(call, keypair) | secret}


def _add(call: Call, connection: sa.Connection, keypair: KeypairRecord, quota: QuotaLoader, action: str) -> None:
    with quotas.over_quota_as_403():
        quota(connection).take_keypair(connection)
    store.add_keypair(connection, keypair)
    resources.keypair(call.notifier(connection), action, keypair)


def delete(call: Call, _: UserQuery) -> None:
    user_id, name = call.target["user_id"], call.path["name"]

    def work(connection: sa.Connection) -> None:
        if call.settings.notifications.enabled and (keypair := store.find_keypair(connection, user_id, name)):
            resources.keypair(call.notifier(connection), "delete", keypair)
        if not store.delete_keypair(connection, user_id, name):
            raise not_found("Keypair", name)

    call.write(work)


ALL, NAMED = "/os-keypairs", "/os-keypairs/{name}"
RULE = "os_compute_api:os-keypairs"
ROUTES = [
    Route("GET", ALL, index, rule=f"{RULE}:index", target=_owner, query=ListQuery),
    Route("POST", ALL, create, until("2.1"), rule=f"{RULE}:create", target=_owner, body=CREATE),
    Route("POST", ALL, create, since("2.2"), rule=f"{RULE}:create", target=_owner, body=CREATE, status=201),
    Route("GET", NAMED, show, rule=f"{RULE}:show", target=_owner, query=UserQuery),
    Route("DELETE", NAMED, delete, until("2.1"), rule=f"{RULE}:delete", target=_owner, query=UserQuery, status=202),
    Route("DELETE", NAMED, delete, since("2.2"), rule=f"{RULE}:delete", target=_owner, query=UserQuery, status=204),
]
