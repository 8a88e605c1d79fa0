"""Options of [libvirt] that shape guests' hardware."""

from oslo_config import cfg

from wharfinger.drivers.libvirt.machine import MAX_PCIE_PORTS

# Nova has it in [DEFAULT].
POINTER_MODEL = cfg.StrOpt(
    "pointer_model",
    choices=["usbtablet", "ps2mouse"],
    help="The pointer of a guest whose image names none. By default, only a guest with os_type=windows gets a tablet.",
)
OPTIONS = [
    cfg.ListOpt(
        "hw_machine_type",
        default=[],
        help="The machine type for images that specify none, as ARCHITECTURE=TYPE, such as x86_64=q35. The default is"
        " pc.",
    ),
    cfg.StrOpt(
        "cpu_mode",
        choices=["host-model", "host-passthrough", "custom", "none"],
        help="How guests' CPUs are chosen. none selects QEMU's default CPU. The default is host-model under KVM or "
        "with extra flags, and otherwise none.",
    ),
    cfg.ListOpt(
        "cpu_models",
        default=[],
        help="With cpu_mode custom: libvirt's CPU models, the most basic first. A guest gets the first model that has"
        " the HW_CPU_X86 traits which its flavor and image require.",
    ),
    cfg.ListOpt("cpu_model_extra_flags", default=[], help="CPU flags to add. A leading - removes a flag."),
    cfg.IntOpt(
        "num_pcie_ports",
        default=12,
        min=0,
        max=MAX_PCIE_PORTS,
        help="The PCIe root ports of a q35 guest. Its own devices take up to 8, and the rest are spare.",
    ),
]
