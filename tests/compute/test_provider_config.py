"""provider.yaml: reading the files, and what Placement and the scheduler then see."""

import re

import pytest

from harness import until
from tests.simulator.api.fixtures import real_time_afterwards, start_cloud  # noqa: F401
from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Inventory, Node
from wharfinger.compute import provider_config

NODE_ID = "0000000a-0000-4000-8000-000000000001"
FILE = """\
meta:
  schema_version: '1.0'
providers:
  - identification:
      uuid: $COMPUTE_NODE
    inventories:
      additional:
        - CUSTOM_LICENCE:
            total: 2
            reserved: 1
    traits:
      additional:
        - CUSTOM_QUIET
"""


def trait_for(identification, trait="CUSTOM_OWN"):
    entry = f"{{identification: {{{identification}}}, traits: {{additional: [{trait}]}}}}"
    return f"meta: {{schema_version: '1.0'}}\nproviders: [{entry}]"


def node(name="host1", node_id=NODE_ID, classes=("VCPU",), **fields):
    inventory = {key: Inventory(total=1) for key in classes}
    return Node(id=node_id, name=name, hypervisor_type="fake", inventory=inventory, **fields)


@pytest.fixture
def load(tmp_path):
    def load(*texts, location="providers", encoding="utf-8"):
        (tmp_path / "providers").mkdir(exist_ok=True)
        for number, text in enumerate(texts):
            (tmp_path / f"providers/{number}.yaml").write_text(text, encoding)
        (path := tmp_path / "host.conf").write_text(f"[compute]\nprovider_config_location = {tmp_path / location}\n")
        return provider_config.load(loading.load("wharfinger", ["--config-file", str(path)]))

    return load


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", "\r\n"),
        f"---\n{FILE}...\n",
        FILE.replace("'", ""),
        FILE.replace("1.0", "1.12"),
    ],
)
def test_a_file_is_read_as_editors_save_it(load, text):
    config = load(text)
    ((extended,), problem) = config.apply([node()])
    assert extended.inventory == {"VCPU": Inventory(total=1), "CUSTOM_LICENCE": Inventory(total=2, reserved=1)}
    assert (extended.traits, problem, config.warnings) == (("CUSTOM_QUIET",), None, [])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (FILE, "", "the file is empty"),
        ("meta:\n  schema_version: '1.0'\n", "", "missing required field `meta`"),
        ("'1.0'", "'2.0'", "schema_version 2.0 is not supported"),
        ("    traits:", "\ttraits:", "line 11: while scanning"),
        ("    traits:", "    inventories:", "line 11: the key inventories is repeated"),
        ("$COMPUTE_NODE", "host1", "uuid must be a UUID or $COMPUTE_NODE"),
        ("$COMPUTE_NODE", "$COMPUTE_NODE\n      name: host1", "either uuid or name"),
        ("total: 2", "total: 2,000", "got `str` - at `$.providers[0].inventories.additional[0][...].total`"),
        ("total: 2", "total: 0", "Expected `int` >= 1"),
        ("reserved: 1", "reserved: 3", "reserved must not be more than total"),
        ("reserved: 1", "allocation_ratio: .nan", "allocation_ratio"),
        ("    traits:", "    \xa0traits:", "line 11: there is a no-break space"),
        ("reserved", "reserve", "unknown field `reserve`"),
        ("CUSTOM_LICENCE", "VCPU", "'VCPU' must be CUSTOM_"),
        ("CUSTOM_QUIET", "custom_quiet", "'custom_quiet' must be CUSTOM_"),
        ("reserved: 1", "reserved: 1\n        - CUSTOM_LICENCE: {total: 1}", "CUSTOM_LICENCE is given twice"),
    ],
)
def test_a_mistake_is_reported_with_its_file(load, old, new, cause):
    with pytest.raises(SetupError, match=rf"providers/0\.yaml.*{re.escape(cause)}"):
        load(FILE.replace(old, new))


def test_mistakes_outside_the_text(load):
    with pytest.raises(SetupError, match=r"0\.yaml, line 1: the text is not UTF-8"):
        load(FILE, encoding="utf-16")
    with pytest.raises(SetupError, match=r"1\.yaml: \$COMPUTE_NODE is already defined in .*0\.yaml"):
        load(FILE, FILE)
    with pytest.raises(SetupError, match=r"cannot list the folder .*0\.yaml: Not a directory"):
        load(location="providers/0.yaml")


def test_whatever_is_ignored_gets_a_warning(load, tmp_path):
    assert "nowhere does not exist" in load(location="nowhere").warnings[0]
    for name in ("other.yml", ".#0.yaml", "0.yaml.bak"):
        (tmp_path / "providers" / name).write_text("{")
    config = load(FILE.replace("traits:", "trait:"), trait_for("name: host1", ""), trait_for("name: host9"))
    assert [
        text.removeprefix(f"{tmp_path}/providers/") for text in (*config.warnings, *config.unmatched([node()]))
    ] == [
        "0.yaml: providers[0].trait is not known, and is ignored.",
        "1.yaml: the entry for host1 adds nothing, so it is ignored.",
        "other.yml is ignored, because its name does not end with .yaml.",
        "2.yaml: host9 is not a node of this host, so its entry is ignored.",
    ]


@pytest.mark.parametrize("identification", ["name: host1", f"uuid: {NODE_ID.upper()}"])
def test_an_entry_for_one_node_replaces_the_entry_for_all(load, identification):
    (named, other), _ = load(FILE, trait_for(identification)).apply([node(), node("host2", NODE_ID[:-1] + "2")])
    assert (named.traits, list(named.inventory), other.traits) == (("CUSTOM_OWN",), ["VCPU"], ("CUSTOM_QUIET",))


@pytest.mark.parametrize(
    ("texts", "reported", "cause"),
    [
        ([trait_for("name: host1"), trait_for(f"uuid: {NODE_ID}")], node(), "both define host1"),
        ([FILE], node(classes=["CUSTOM_LICENCE"]), "the driver already reports CUSTOM_LICENCE"),
        ([FILE], node(whole=True), "only traits can be added"),
    ],
)
def test_a_conflict_leaves_the_node_as_the_driver_reports_it(load, texts, reported, cause):
    nodes, problem = load(*texts).apply([reported])
    assert (nodes, cause in problem, "0.yaml" in problem) == ([reported], True, True)


def test_servers_can_use_what_the_files_add(start_cloud, tmp_path):  # noqa: F811
    (folder := tmp_path / "providers").mkdir()
    (folder / "all.yaml").write_text(FILE)
    (folder / "one.yaml").write_text(trait_for("name: host1"))
    cloud = start_cloud("--hosts", 2, config=f"[compute]\nprovider_config_location = {folder}\n")
    specs = {"resources:CUSTOM_LICENCE": "1", "trait:CUSTOM_QUIET": "required"}
    cloud.admin.compute.post("/flavors/1/os-extra_specs", {"extra_specs": specs}, expect=200)
    assert cloud.allocations(cloud.admin.boot()["id"])["host2"]["CUSTOM_LICENCE"] == 1
    assert "1 short of CUSTOM_LICENCE" in cloud.admin.wait_for(cloud.admin.create(), "ERROR")["fault"]["message"]

    cloud.hosts["host2"].set_inventory(VCPU=8, MEMORY_MB=4096, DISK_GB=100, CUSTOM_LICENCE=5)
    until(lambda: "all.yaml: the driver already reports" in cloud.admin.compute.get("/wharfinger/hosts").text)
