import json
import subprocess

import pytest

from conformance.nova.installed import nova_python
from tests.api.helpers import refusal
from wharfinger.api.routes.flavors.extra_specs import LISTED_SPECS, check_listed
from wharfinger.api.validation.checks import Invalid
from wharfinger.common.property_types import Choice

VALUES = [
    "",
    "0",
    "1",
    "-1",
    "15",
    "16",
    "1.5",
    "True",
    "no",
    "maybe",
    "0-3,^2",
    "3-",
    "2MB",
    "large",
    "a,b",
    "a:1, b:2",
]
# Given values to try, it prints those that each of Nova's own specs takes. The always checked scopes are left out.
ASK_NOVA = """
import json, os, sys
from unittest import mock
os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "true"
with mock.patch("oslo_utils.netutils.get_my_ipv4", return_value="127.0.0.1"):
    from nova import exception
    from nova.api.validation.extra_specs import validators

def takes(key, value):
    try:
        validators.validate(key, value)
    except exception.ValidationError:
        return False
    return True

ours = {key: spec for key, spec in validators.VALIDATORS.items() if not key.startswith(("res", "tra", "cap", "agg"))}
values = {*json.load(sys.stdin), *(word for spec in ours.values() for word in spec.value.get("enum", ()))}
json.dump({key.format(num=0): {v: takes(key.format(num=0), v) for v in values} for key in ours}, sys.stdout)
"""


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("hw:cpu_socket", "2", "but hw:cpu_sockets is"),
        ("hw:cpu_sockets", 0, "whole number from 1"),
        ("hw:numa_cpus.0", "all", "ranges of CPUs"),
        ("hw:numa_cpus.N", "0", "not a known extra spec"),
        ("hw_rng:allowed", "maybe", "true or false"),
        ("group_policy", "some", "one of isolate, none"),
    ],
)
def test_a_spec_that_nova_defines_is_checked_from_2_86(sqlite_cloud, key, value, complaint):
    compute = sqlite_cloud.admin.compute
    asked = {"flavor": {"name": f"{key} {value}", "vcpus": 1, "ram": 64, "disk": 1}}
    flavor = f"/flavors/{compute.post('/flavors', asked, expect=200).json()['flavor']['id']}"
    path, good = f"{flavor}/os-extra_specs", {"hw:numa_mem.12": 64, "own:hw": "x", "hw": "x"}
    assert complaint in refusal(compute.post(path, {"extra_specs": good | {key: value}}, version="2.86"), 400)
    assert key in refusal(compute.put(f"{path}/{key}", {key: value}, version="2.86"), 400)
    assert compute.read(path)["extra_specs"] == {}
    compute.post(path, {"extra_specs": good}, version="2.86", expect=200)
    compute.put(f"{path}/{key}", {key: value}, version="2.85", expect=200)
    compute.delete(flavor, expect=202)


def test_a_capability_may_have_any_name(sqlite_cloud):
    compute = sqlite_cloud.admin.compute
    asked = {"flavor": {"name": "profiled", "vcpus": 1, "ram": 64, "disk": 1}}
    flavor = f"/flavors/{compute.post('/flavors', asked, expect=200).json()['flavor']['id']}"
    for version in ("2.1", "2.86"):
        specs = {"extra_specs": {"capabilities:profile": f"compute-{version}"}}
        compute.post(f"{flavor}/os-extra_specs", specs, version=version, expect=200)
        assert compute.read(f"{flavor}/os-extra_specs") == specs
    compute.delete(flavor, expect=202)


def takes(key, value):
    try:
        check_listed({key: value})
    except Invalid:
        return False
    return True


@pytest.mark.real
@pytest.mark.slow
def test_the_specs_and_their_values_are_novas():
    python = nova_python()
    values = [
        *VALUES,
        *(word for row in LISTED_SPECS.values() if isinstance(row.type, Choice) for word in row.type.words),
    ]
    novas = json.loads(
        subprocess.check_output([python, "-c", ASK_NOVA], input=json.dumps(values), text=True, cwd=python.parent)
    )
    # Nova heeds the address width, but has no validator for it.
    assert novas.keys() == {key.replace(".N", ".0") for key in LISTED_SPECS if "maxphysaddr" not in key}
    assert [(key, value) for key in novas for value, taken in novas[key].items() if takes(key, value) != taken] == []
