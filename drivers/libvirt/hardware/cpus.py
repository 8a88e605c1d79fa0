"""The CPUs that the operator lets guests have, and their traits."""

import re
import xml.etree.ElementTree as ET

import libvirt
import os_traits
from oslo_config import cfg

from wharfinger.common.errors import SetupError
from wharfinger.common.guest.host_needs import CPU_TRAITS
from wharfinger.drivers.base import HypervisorUnavailable
from wharfinger.drivers.libvirt.hardware.capabilities import Capabilities
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, Cpu

QEMU_DEFAULT_MODEL = "qemu64"
# Most flags are named as their traits are, but for case and punctuation. These have other traits, or more.
TRAITS_OF_FLAG = {
    "aes": ["AESNI"],
    "bmi1": ["BMI"],
    "fma": ["FMA3"],
    "gfni": ["AVX512GFNI"],
    "hle": ["TSX"],
    "ibpb": ["AMD_IBPB"],
    "md-clear": ["INTEL_MD_CLEAR"],
    "pcid": ["INTEL_PCID"],
    "pclmuldq": ["CLMUL"],
    "pni": ["SSE3"],
    "rtm": ["TSX"],
    "sha-ni": ["SHA"],
    "spec-ctrl": ["INTEL_SPEC_CTRL"],
    "ssbd": ["INTEL_SSBD"],
    "svm": ["SVM", "AMD_SVM"],
    "vaes": ["AVX512VAES"],
    "virt-ssbd": ["AMD_VIRT_SSBD"],
    "vmx": ["VMX", "INTEL_VMX"],
    "vpclmulqdq": ["AVX512VPCLMULQDQ"],
}


def check_options(options: cfg.ConfigOpts) -> None:
    if (options.cpu_mode == "custom") != bool(options.cpu_models):
        raise SetupError("[libvirt] cpu_models must be set if, and only if, cpu_mode is custom.")
    if options.cpu_mode == "none" and options.cpu_model_extra_flags:
        raise SetupError("[libvirt] cpu_model_extra_flags needs a cpu_mode other than none.")


def offered(capabilities: Capabilities, options: cfg.ConfigOpts) -> list[tuple[Cpu, set[str]]]:
    """Each CPU model with its traits, in order of preference. A host that lacks a configured one takes no guests."""
    flags = {flag.lstrip("+-").lower(): not flag.startswith("-") for flag in options.cpu_model_extra_flags}
    mode = options.cpu_mode or ("host-model" if capabilities.virt_type == "kvm" or flags else "none")
    described = capabilities.describe()
    if mode == "none":
        return [(Cpu(), _traits(capabilities, _named(QEMU_DEFAULT_MODEL), {"svm": False}))]
    if described.find(f"cpu/mode[@name='{mode}'][@supported='yes']") is None:
        raise HypervisorUnavailable(f"[libvirt] cpu_mode {mode} does not work with virt_type {capabilities.virt_type}.")
    if mode != "custom":
        host = described.findall("cpu/mode[@name='host-model']/*")
        return [(Cpu(mode=mode, flags=flags), _traits(capabilities, host, flags))]
    models = described.iterfind("cpu/mode[@name='custom']/model")
    # Taking flags away can make a model usable.
    known = {
        str(each.text).lower(): str(each.text) for each in models if each.get("usable") != "no" or _removes_flags(flags)
    }
    if unusable := [model for model in options.cpu_models if model.lower() not in known]:
        raise HypervisorUnavailable(f"[libvirt] cpu_models has {unusable[0]}, which this host cannot run.")
    return [
        (Cpu(mode=mode, model=model, flags=flags), _traits(capabilities, _named(model), flags))
        for model in (known[name.lower()] for name in options.cpu_models)
    ]


def _removes_flags(flags: dict[str, bool]) -> bool:
    return not all(flags.values())


def _named(model: str) -> list[ET.Element]:
    element = ET.Element("model")
    element.text = model
    return [element]


def _traits(capabilities: Capabilities, parts: list[ET.Element], flags: dict[str, bool]) -> set[str]:
    cpu = ET.Element("cpu", mode="custom")
    cpu.extend(part for part in parts if part.tag == "model" or part.get("name", "") not in ("", *flags))
    for flag, wanted in flags.items():
        ET.SubElement(cpu, "feature", name=flag, policy="require" if wanted else "disable")
    try:
        expanded = capabilities.api.baselineHypervisorCPU(
            None,
            ARCHITECTURE,
            None,
            capabilities.virt_type,
            [ET.tostring(cpu, encoding="unicode")],
            libvirt.VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES,
        )
    except libvirt.libvirtError as error:
        raise HypervisorUnavailable(f"libvirt cannot make the CPU that [libvirt] asks for: {error}") from error
    present = [feature.attrib["name"] for feature in ET.fromstring(expanded).iterfind("feature[@policy='require']")]
    by_normalized_name = {
        _normalize(trait.removeprefix(CPU_TRAITS)): trait for trait in os_traits.get_traits(CPU_TRAITS)
    }
    names = {_normalize(name) for flag in present for name in TRAITS_OF_FLAG.get(flag, [flag])}
    return {by_normalized_name[name] for name in names & by_normalized_name.keys()}


def _normalize(name: str) -> str:
    return re.sub(r"[-_.]", "", name).upper()
