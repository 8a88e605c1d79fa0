"""Runs in Nova's environment, and checks notifications against Nova's own classes and names."""

import importlib
import json
import sys

from nova import objects, rpc

objects.register_all()
NAMES = "aggregate compute_task exception flavor instance keypair request_spec server_group service"
MODULES = [importlib.import_module(f"nova.notifications.objects.{name}") for name in NAMES.split()]


def check(primitive):
    name, data = primitive["nova_object.name"], primitive["nova_object.data"]
    (kind,) = {getattr(module, name) for module in MODULES if hasattr(module, name)}
    assert (primitive["nova_object.version"], data.keys()) == (kind.VERSION, kind.fields.keys()), primitive
    for key, value in data.items():
        if "Object" not in type(kind.fields[key]).__name__ or value is None:
            kind.fields[key].coerce(None, key, value)
        else:
            for inner in value if isinstance(value, list) else [value]:
                check(inner)


for event, payload in json.load(sys.stdin):
    if "nova_object.name" in payload:
        assert event.split(".")[1] in objects.fields.NotificationAction.ALL, event
        check(payload)
    # Nova allows any name for the error of a method.
    elif payload.keys() != {"exception", "args"}:
        assert event in rpc.LegacyValidatingNotifier.allowed_legacy_notification_event_types, event
