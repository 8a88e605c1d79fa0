"""What a flavor and an image request together, read with the table in common/properties.py.

The API refuses a request that has a problem. Everything else reads around an invalid or conflicting value, because a
stored server may have one, and must keep working.
"""

import enum
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from wharfinger.common import properties as table
from wharfinger.common.guest import topology, usage_limits
from wharfinger.common.model import Flavor, Image
from wharfinger.common.properties import Both, Family, Property, Use
from wharfinger.common.property_types import T

FLAVOR, IMAGE = "flavor", "image"
# The hypervisor types of the built-in drivers that run only virtual x86 machines, or simulate them.
VIRTUAL_HYPERVISORS = frozenset({"qemu", "hyperv", "fake"})
# More vCPUs need an IOMMU.
MAX_QEMU_VCPUS = 255


class Setting(NamedTuple):
    """One valid property or extra spec."""

    holder: str
    key: str
    text: str
    value: Any = None

    def __str__(self) -> str:
        return f"{self.holder}'s {self.key[:255]}={self.text[:64]}"


class Kind(enum.Enum):
    INVALID = enum.auto()
    UNSUPPORTED = enum.auto()
    # Bare metal, or a driver from another package, may be able to boot it.
    NO_VIRTUAL_MACHINE = enum.auto()


class Problem(NamedTuple):
    kind: Kind
    # Those of FLAVOR and IMAGE that cause it.
    holders: set[str]
    # For the server's owner.
    message: str


class Requested:
    def __init__(self, flavor: Flavor | None, image: Image | None, use: Use = Use.BOOT) -> None:
        self.problems: list[Problem] = []
        # The setting that applies, for each property that has one.
        self.settings: dict[Property[Any], Setting] = {}
        # Each thing that rules out a family of machines, with the families that it leaves.
        self.limits: list[tuple[Setting, Family]] = []
        self.topology: topology.Topology | None = None
        self._use = use
        of_flavor = self._read(FLAVOR, flavor.extra_specs, table.EXTRA_SPECS) if flavor else {}
        of_image = self._read(IMAGE, image.properties, table.IMAGE_PROPERTIES) if image else {}
        if image:
            _drop_ineffective(of_image, image)
        if use is Use.RESCUE:
            self._choose_rescue_bus(of_image)
        if flavor and flavor.vcpus == 1:
            # It has one queue anyway, so it cannot conflict with the image.
            of_flavor.pop(table.MULTIQUEUE, None)
        if of_flavor:
            self._drop_void_limits(of_flavor)
        for row in of_flavor | of_image:
            self._merge(row, [each[row] for each in (of_flavor, of_image) if row in each])
        if image:
            self._check_image(image)
        if flavor and image:
            self._check_root_disk(flavor, image)
        if flavor:
            self._check_sizes()
            self._choose_topology(flavor.vcpus, of_flavor, of_image)
        self._check_families()
        if flavor:
            # These only steer the scheduler: every flavor suits some driver.
            self.limits.extend(_size_limits(flavor))

    def get(self, row: Property[T]) -> T | None:
        setting = self.settings.get(row)
        value: T | None = setting.value if setting else None
        return value

    def get_all(self, rows: Mapping[str, Property[T]]) -> dict[str, T]:
        """The value of each of these properties that has one."""
        return {name: self.settings[row].value for name, row in rows.items() if row in self.settings}

    @property
    def families(self) -> Family:
        """The machines that can have all that is requested."""
        families = table.ALL
        for _, left in self.limits:
            families &= left
        # Only its firmware or its type makes a Hyper-V guest one of generation 2, which an image for BIOS cannot boot.
        if self.get(table.FIRMWARE) != "uefi" and self.get(table.MACHINE_TYPE) != "hyperv-gen2":
            families &= ~Family.HYPERV_GEN2
        return families

    def refusal(self, new: Collection[str], hypervisors: Callable[[], Iterable[str]]) -> str | None:
        """Why the API refuses the request, in which the `new` holders are not those that the server already has.

        `hypervisors` gives the types of the nodes that could run the server. It is called only if that matters.
        """
        for kind, holders, message in self.problems:
            if holders.isdisjoint(new):
                continue
            if kind is not Kind.NO_VIRTUAL_MACHINE or {name.lower() for name in hypervisors()} <= VIRTUAL_HYPERVISORS:
                return message
        return None

    def _read(
        self, holder: str, given: Mapping[str, str], rows: Mapping[str, Property[Any]]
    ) -> dict[Property[Any], Setting]:
        found: dict[Property[Any], Setting] = {}
        for key, text in given.items():
            if not ((row := rows.get(table.table_name(key))) and (text := text.strip())):
                continue
            setting = Setting(holder, key, text)
            try:
                setting = setting._replace(value=row.type.parse(text))
            except ValueError:
                self._add(Kind.INVALID, f"The {setting} is not valid. It must {row.type.must}.", setting)
            wins = row not in found or (setting.value if row.both is Both.EITHER else key == row.keys[0])
            if wins and setting.value is not None and self._use & row.use:
                found[row] = setting
        return found

    def _merge(self, row: Property[Any], given: list[Setting]) -> None:
        """`given` has the flavor's setting before the image's."""
        for setting in given if row.unsupported else ():
            if setting.value and setting.value not in row.harmless:
                wish = f"The {setting.holder}'s {setting.key[:255]} asks for {row.unsupported}"
                self._add(Kind.UNSUPPORTED, f"{wish}, which this cloud does not support.", setting)
        flavors, images = given[0], given[-1]
        chosen = flavors if row.both is Both.FLAVOR or (row.both is Both.EITHER and flavors.value) else images
        if row.both is Both.AGREED and flavors.value != images.value:
            self._add(Kind.INVALID, f"The {images} conflicts with the {flavors}.", *given)
            chosen = flavors
        elif row.both is Both.LOWERED and images.value > flavors.value > 0:
            self._add(Kind.INVALID, f"The {images} exceeds the {flavors}.", *given)
            chosen = flavors
        self.settings[row] = chosen
        if (families := row.families(chosen.value)) != table.ALL:
            self.limits.append((chosen, families))

    def _drop_void_limits(self, settings: dict[Property[Any], Setting]) -> None:
        """Leave only the limits on use that a host is to enforce. 0 or less is no limit."""
        given = {row: settings.pop(row) for row in list(settings) if row in usage_limits.TRAIT_OF}
        limits = {row: setting for row, setting in given.items() if setting.value > 0}
        for row, must in usage_limits.faults({row: setting.value for row, setting in limits.items()}):
            self._add(Kind.INVALID, f"The {given[row]} is not valid. It must {must}.", limits.pop(row))
        settings.update(limits)

    def _choose_rescue_bus(self, settings: dict[Property[Any], Setting]) -> None:
        device = settings.get(table.RESCUE_DEVICE)
        cdrom = device if device and device.value == "cdrom" else None
        of_disks, of_cdroms = settings.pop(table.DISK_BUS, None), settings.pop(table.CDROM_BUS, None)
        if bus := settings.get(table.RESCUE_BUS, of_cdroms if cdrom else of_disks):
            settings[table.RESCUE_BUS] = bus
            if cdrom and bus.value == "virtio":
                self._add(Kind.UNSUPPORTED, f"No virtual machine can have the {_listed(cdrom, bus)} together.", bus)

    def _check_root_disk(self, flavor: Flavor, image: Image) -> None:
        if 0 < flavor.root_gb < (needed := math.ceil(image.virtual_size / 2**30)):
            message = f"Flavor's disk is too small for requested image, whose virtual size is {needed} GiB."
            self.problems.append(Problem(Kind.NO_VIRTUAL_MACHINE, {FLAVOR, IMAGE}, message))

    def _check_image(self, image: Image) -> None:
        if image.disk_format == "iso":
            self.limits.append((Setting(IMAGE, "disk_format", "iso"), table.NONE))
        if (named := self.settings.get(table.HYPERVISOR)) and named.value not in VIRTUAL_HYPERVISORS:
            self._add(Kind.NO_VIRTUAL_MACHINE, f"The {named} names a hypervisor that this cloud lacks.", named)

    def _check_sizes(self) -> None:
        most = self.get(table.MAX_VIDEO_MB) or 0
        if (video := self.settings.get(table.VIDEO_MB)) and video.value > most:
            limit = Setting(FLAVOR, table.MAX_VIDEO_MB.names, str(most))
            self._add(Kind.NO_VIRTUAL_MACHINE, f"The {video} exceeds the {limit}.", video, limit)
            del self.settings[table.VIDEO_MB]
        mode = self.settings.get(table.ADDRESS_MODE)
        if mode and mode.value == "emulate" and table.ADDRESS_BITS not in self.settings:
            # Either holder could supply the bits.
            self.problems.append(Problem(Kind.INVALID, {FLAVOR, IMAGE}, f"The {mode} needs maxphysaddr_bits."))
            del self.settings[table.ADDRESS_MODE]

    def _choose_topology(
        self, vcpus: int, of_flavor: Mapping[Property[Any], Setting], of_image: Mapping[Property[Any], Setting]
    ) -> None:
        limits = {level: self.settings[row] for level, row in table.CPU_LIMITS.items() if row in self.settings}
        for level, limit in limits.items():
            if (count := of_image.get(table.CPU_COUNTS[level])) and count.value > limit.value:
                self._add(Kind.INVALID, f"The {count} exceeds the {limit}.", count, limit)
        preferences = [
            {level: given[row].value for level, row in table.CPU_COUNTS.items() if row in given}
            for given in (of_image, of_flavor)
        ]
        self.topology = topology.choose(vcpus, {level: limit.value for level, limit in limits.items()}, preferences)
        if not self.topology:
            message = f"The flavor's {vcpus} vCPUs cannot be laid out within the {_listed(*limits.values())}."
            self.problems.append(Problem(Kind.INVALID, {FLAVOR, *(each.holder for each in limits.values())}, message))

    def _check_families(self) -> None:
        if not self.limits or self.families:
            return
        if causes := [setting for setting, left in self.limits if not left][:1]:
            message = f"The {causes[0]} asks for a kind of machine or device that this cloud does not support."
        else:
            causes = [setting for setting, _ in self.limits]
            message = f"No virtual machine can have the {_listed(*causes)} together."
        self._add(Kind.NO_VIRTUAL_MACHINE, message, *causes)

    def _add(self, kind: Kind, message: str, *causes: Setting) -> None:
        self.problems.append(Problem(kind, {setting.holder for setting in causes}, message))


def _drop_ineffective(settings: dict[Property[Any], Setting], image: Image) -> None:
    if image.on_volume:
        # It describes the image that the volume came from, and Cinder has dealt with it.
        settings.pop(table.ENCRYPTION_KEY, None)
    if table.FIRMWARE.of(image.properties) != "uefi":
        settings.pop(table.STATELESS_FIRMWARE, None)


def _size_limits(flavor: Flavor) -> Iterator[tuple[Setting, Family]]:
    if flavor.vcpus > MAX_QEMU_VCPUS:
        yield Setting(FLAVOR, "vcpus", str(flavor.vcpus)), table.HYPERV
    if flavor.swap_mb:
        yield Setting(FLAVOR, "swap", str(flavor.swap_mb)), table.QEMU
    if flavor.memory_mb % 2 or flavor.memory_mb < 32:
        yield Setting(FLAVOR, "ram", str(flavor.memory_mb)), table.QEMU


def _listed(*settings: Setting) -> str:
    return " and the ".join(map(str, settings))
