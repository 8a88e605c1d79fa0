"""No request that the API accepts is refused by the driver of a host that the scheduler chooses for it."""

import dataclasses
import itertools
import random
import xml.etree.ElementTree as ET

import libvirt
import pytest

from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FLAVOR, new_guest, replace, vif
from tests.scheduler.world import World, request
from wharfinger.apidb.servers.commands import misfit
from wharfinger.common import properties as table
from wharfinger.common.guest import hardware
from wharfinger.common.model import GuestSpec, Image, Power
from wharfinger.common.property_types import Choice, Flag, Number
from wharfinger.drivers.hyperv import machine as hyperv
from wharfinger.drivers.libvirt.domain import domain_xml

MACHINE_TYPES = ["pc", "Q35", "pc-i440fx-6.2", "pc-q35-6-2", "pc-q35-99.0", "hyperv-gen1", "hyperv-gen2", "virt"]
# Without these, some values would never be accepted.
BASE = {"hw_video:ram_max_mb": "2048", "hw:maxphysaddr_bits": "42"}


def values_of(row):
    match row.type:
        case Choice():
            return row.type.words
        case Flag():
            return ["true", "false"]
        case Number(minimum=least, maximum=most):
            return [str(number) for number in sorted({least, 2, 3, 4, 5, most})]
    return MACHINE_TYPES if row is table.MACHINE_TYPE else ["none"]


def settings_of(*rows):
    return [(key, value) for row in rows for key in row.keys for value in values_of(row)]


EVERY_SETTING = settings_of(*dict.fromkeys((table.IMAGE_PROPERTIES | table.EXTRA_SPECS).values()))


def spec_with(spec, settings):
    settings = BASE | settings
    specs = {key: value for key, value in settings.items() if key in table.EXTRA_SPECS}
    flavor = replace(FLAVOR, vcpus=4, memory_mb=64, extra_specs=specs)
    image = replace(spec.image, properties={key: settings[key] for key in settings.keys() - specs.keys()})
    return replace(spec, flavor=flavor, image=image)


def is_accepted(spec):
    return not misfit(spec.image, spec.flavor, (hardware.FLAVOR, hardware.IMAGE), lambda: ["QEMU", "hyperv"])


def is_scheduled(world, spec):
    # No filter reads the image, and the request takes no room, so only the hardware decides.
    (proposal,) = world.place(replace(request(), flavor=spec.flavor, image=spec.image, resources={}))
    return bool(proposal.node_ids)


def world_of(folder, traits):
    world = World(folder, "[filter_scheduler]\nenabled_filters = ComputeFilter")
    world.add("host", traits=tuple(traits))
    return world


def requests_for(world, spec):
    """Each value alone, every combination of the properties that restrict each other most, and random mixtures."""
    rows = table.MACHINE_TYPE, table.FIRMWARE, table.DISK_BUS, table.CDROM_BUS
    combinations = itertools.product(*([("", ""), *settings_of(row)] for row in rows))
    alone = [dict([setting]) for setting in EVERY_SETTING]
    possible = [setting for setting in EVERY_SETTING if is_accepted(spec_with(spec, dict([setting])))]
    chance = random.Random(1)
    mixtures = (dict(chance.sample(possible, 6)) for _ in range(200))
    for settings in (*alone, *map(dict, combinations), *mixtures):
        if is_accepted(asked := spec_with(spec, settings)) and is_scheduled(world, asked):
            yield asked


@pytest.mark.long
def test_hyperv_builds_all_that_is_scheduled_to_it(tmp_path):
    spec = GuestSpec(name="a", hostname="a", project_id="p", flavor=FLAVOR, image=Image(id="i"))
    generations = set()
    for asked in requests_for(world_of(tmp_path, hyperv.TRAITS), spec):
        generation = hyperv.plan(asked, switch=None, portable_cpu=False).generation
        has = {1: {"hyperv-gen1", "bios", "ide"}, 2: {"hyperv-gen2", "uefi", "scsi"}}[generation]
        rows = table.MACHINE_TYPE, table.FIRMWARE, table.DISK_BUS, table.CDROM_BUS, table.NIC_MODEL, table.SOUND_MODEL
        assert {row.of(asked.image.properties) for row in rows} <= {None, *has}, asked.image
        generations.add(generation)
    assert generations == {1, 2}


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("properties")) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox, monkeypatch):
    """Its libvirtd checks each domain against the schema."""
    monkeypatch.setattr(
        libvirt.virConnect, "defineXML", lambda api, xml: api.defineXMLFlags(xml, libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
    )
    yield shared_sandbox
    shared_sandbox.destroy_all()


@pytest.mark.real
@pytest.mark.parametrize("default", ["pc", pytest.param("q35", marks=pytest.mark.slow)])
def test_libvirt_plans_all_that_is_scheduled_to_it(sandbox, tmp_path, default):
    with sandbox.configured(hw_machine_type=f"x86_64={default}"):
        world = world_of(tmp_path, sandbox.driver.nodes()[0].traits)
        scheduled = list(requests_for(world, sandbox.spec(image=sandbox.blank_image)))
        assert len(scheduled) > 300
        for asked in scheduled:
            sandbox.driver.prepare_rebuild(new_guest(), asked)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("machine_type", ["pc", "q35"])
def test_qemu_starts_with_every_value_that_is_scheduled_to_it(sandbox, tmp_path, machine_type):
    """Each guest has as many of the remaining values as go together."""
    world = world_of(tmp_path, sandbox.driver.nodes()[0].traits)
    spec, base = sandbox.spec(image=sandbox.blank_image, vifs=(vif(),)), {"hw_machine_type": machine_type}

    def goes(settings):
        return is_accepted(asked := spec_with(spec, settings)) and is_scheduled(world, asked)

    groups = [dict([setting]) for setting in EVERY_SETTING if setting[0] not in base]
    # These matter only together.
    groups += [{"hw_scsi_model": model, "hw_disk_bus": "scsi"} for model in values_of(table.SCSI_MODEL)]
    groups += [{"hw_video_model": m, "hw_video_ram": mb} for m in values_of(table.VIDEO_MODEL) for mb in ("1", "2048")]
    groups += [{"hw_vif_model": "virtio", "hw_virtio_packed_ring": "true", "hw_vif_multiqueue_enabled": "true"}]
    remaining = [group for group in groups if goes(base | group)]
    assert len(remaining) > 100
    while remaining:
        settings, rows = dict(base), set()
        for group in list(remaining):
            own = {table.IMAGE_PROPERTIES.get(key) or table.EXTRA_SPECS[key] for key in group}
            if not own & rows and goes(settings | group):
                settings, rows = settings | group, rows | own
                remaining.remove(group)
        assert sandbox.driver.power(sandbox.spawn(spec_with(spec, settings))) is Power.RUNNING, settings
        sandbox.destroy_all()


@pytest.mark.real
def test_what_only_kvm_guests_get_passes_the_schema(sandbox, monkeypatch):
    """The domain is rendered as for KVM, and then defined for software emulation."""
    definitions, render = [], domain_xml.render
    monkeypatch.setattr(domain_xml, "render", lambda definition: definitions.append(definition) or render(definition))
    settings = {"os_type": "windows", "hw:hide_hypervisor_id": "true", "hw:serial_port_count": "4"}
    sandbox.driver.power_off(sandbox.spawn(spec_with(sandbox.spec(image=sandbox.blank_image), settings)), 0)
    machine = replace(definitions[0].machine, address_mode="emulate", address_bits=42)
    domain = ET.fromstring(render(dataclasses.replace(definitions[0], virt_type="kvm", machine=machine)))
    domain.set("type", "qemu")
    defined = ET.fromstring(sandbox.connect().defineXML(ET.tostring(domain, encoding="unicode")).XMLDesc())
    assert {feature.tag for feature in defined.iterfind("features/hyperv/*[@state='on']")} == {
        *("relaxed", "vapic", "spinlocks", "vpindex", "runtime", "synic", "reset", "frequencies", "tlbflush", "ipi"),
        "vendor_id",
    }
    assert defined.find("clock/timer[@name='hypervclock']").get("present") == "yes"
    assert defined.find("cpu/maxphysaddr").attrib == {"mode": "emulate", "bits": "42"}
    assert len(defined.findall("devices/serial")) == 4
