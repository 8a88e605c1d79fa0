"""Requests made from the table of routes and their tables of fields, so that a new route or field needs no example."""

import re
from urllib.parse import quote

from harness.floating_ips import add_pool
from harness.keypairs import add_keypair, public_key
from tests.api.helpers import NO_SUCH_ID, add_image, unique
from tests.standalone.services import volume_steps
from wharfinger.api.operator import table as operator
from wharfinger.api.routes import table
from wharfinger.api.validation import checks, schema
from wharfinger.api.versions import SERVED, overlap

ROUTES = [*table.ROUTES, *operator.ROUTES]
PLAIN_VALUES = [
    "1",
    1,
    True,
    "ab",
    NO_SUCH_ID,
    "192.0.2.1",
    "2001:db8::1",
    "2001-01-01T00:00:00",
    "/dev/vdb",
    "ACTIVE",
    {},
]


def edges(route):
    """Its first and last microversions."""
    return sorted(set(overlap(route.versions, SERVED)))


def field_names(check):
    """At any depth and microversion."""
    if isinstance(check, type):
        inner = [field_names(each) for field in check.fields.values() for each in field.checks.values()]
        return set(check.fields).union(*inner)
    return field_names(check.check) if hasattr(check, "check") else set()


def passes(check, value, version):
    try:
        check(value, version)
    except checks.Invalid:
        return False
    return True


class Examples:
    """The smallest valid requests. `things` has a value for some fields and path parameters, by their names."""

    def __init__(self, **things):
        self.things = things

    def wants(self, field):
        return field.required

    def candidates(self, check, name):
        own = [self.things[name]] if name in self.things else []
        return [*own, *getattr(check, "words", ()), *PLAIN_VALUES, None]

    def value(self, check, version, name=""):
        inner = check
        while hasattr(inner, "check") and not isinstance(inner, checks.ListOf | checks.MapOf):
            inner = inner.check
        if isinstance(inner, type) and issubclass(inner, schema.Object):
            fields = filter(self.wants, inner.fields_at(version).values())
            made = [{field.name: self.value(field.check, version, field.name) for field in fields}]
            if made == [{}] and not passes(check, {}, version):
                # It needs one of its optional fields.
                made = [
                    {name: self.value(field.check, version, name)} for name, field in inner.fields_at(version).items()
                ]
        elif isinstance(inner, checks.ListOf):
            made = [[self.value(inner.check, version, name)]]
        elif isinstance(inner, checks.MapOf):
            made = [{str(self.value(inner.key, version, "key")): self.value(inner.check, version)}]
        else:
            made = [*self.candidates(check, name), *self.candidates(inner, name)]
        return next((value for value in (*made, *self.candidates(check, name)) if passes(check, value, version)), None)

    def body(self, route, version):
        body = self.value(route.body, version) if route.body else None
        return {route.action: body} if route.action else body

    def segment(self, name, version):
        return quote(str(self.things.get(name, 1)), safe="")

    def path(self, route, version):
        return re.sub(r"{(\w+)}", lambda match: self.segment(match[1], version), route.path)

    def send(self, client, route, version=None, query=None):
        version = version or edges(route)[-1]
        body = self.body(route, version)
        assert not route.body or passes(route.body, body[route.action] if route.action else body, version), route
        return client.request(route.method, self.path(route, version), body, version=str(version), params=query)


def _in_neutron(user, collection, **fields):
    key = collection.replace("-", "_").removesuffix("s")
    return user.network.post(f"/v2.0/{collection}", {key: fields}, expect=201).json()[key]


def belongings(cloud, user):
    """Gives the user one of everything, and returns what requests call each."""
    admin, label = cloud.admin.compute, unique("label")
    flavor = {"name": unique("flavor"), "vcpus": 1, "ram": 64, "disk": 1, "os-flavor-access:is_public": False}
    flavor_id = admin.post("/flavors", {"flavor": flavor}, expect=200).json()["flavor"]["id"]
    admin.post(f"/flavors/{flavor_id}/action", {"addTenantAccess": {"tenant": user.project_id}}, expect=200)
    admin.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": {label: unique("spec")}}, expect=200)
    group = {"server_group": {"name": unique("group"), "policy": "soft-affinity"}}
    group_id = user.compute.post("/os-server-groups", group, expect=200).json()["server_group"]["id"]
    image_id, key_name = add_image(user, **{label: unique("property")}), add_keypair(user, unique("key"))["name"]
    described = {"name": unique("vm"), "description": unique("about"), "metadata": {label: unique("value")}}
    body = user.server_body(**described, tags=[label], key_name=key_name, flavorRef=flavor_id, imageRef=image_id)
    reply = user.compute.post("/servers", body | {"os:scheduler_hints": {"group": group_id}}, expect=202)
    server_id = user.wait_for(reply.json()["server"]["id"], "ACTIVE")["id"]
    (port,) = user.network.read(f"/v2.0/ports?device_id={server_id}")["ports"]
    floating_ip = _in_neutron(user, "floatingips", floating_network_id=add_pool(cloud))
    address = {"addFloatingIp": {"address": floating_ip["floating_ip_address"]}}
    user.compute.post(f"/servers/{server_id}/action", address, version="2.1", expect=202)
    security_group_id = _in_neutron(user, "security-groups", name=unique("firewall"))["id"]
    rule = _in_neutron(user, "security-group-rules", security_group_id=security_group_id, direction="ingress")
    volume_id = volume_steps.create(user, name=unique("volume"))
    aliases = {
        volume_id: "volume_id",
        volume_steps.snapshot(user, volume_id): "snapshot_id",
        floating_ip["id"]: "floating_ip_id",
        floating_ip["floating_ip_address"]: "address",
        security_group_id: "security_group_id parent_group_id",
        rule["id"]: "rule_id",
        "public": "pool",
        "tcp": "ip_protocol",
        server_id: "server_id server server_uuid instance_uuid serverId same_host marker",
        flavor_id: "flavor_id flavorRef flavor",
        image_id: "image_id imageRef image rescue_image_ref",
        group_id: "group_id group",
        port["id"]: "port_id port",
        user.project_id: "project_id tenant_id tenant",
        user.id: "user_id",
        user.network_id: "uuid net_id network_id networkId",
        key_name: "name key_name",
        label: "key tag",
        reply.headers["X-Compute-Request-ID"]: "request_id",
        public_key(): "public_key",
        "private": "network_label",
        "host1": "host node hypervisor_hostname",
    }
    return {name: value for value, names in aliases.items() for name in names.split()}
