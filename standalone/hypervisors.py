"""Starting each host's hypervisor: a private libvirtd, the user's ironic, or a folder for the fake driver."""

import contextlib

from wharfinger.standalone import ironic
from wharfinger.standalone.libvirtd import PrivateLibvirtd
from wharfinger.standalone.plan import Plan

Options = dict[str, dict[str, str]]


def start(plan: Plan, stack: contextlib.ExitStack) -> dict[str, Options]:
    """Returns the options with which each host's driver finds its hypervisor, its disks and the volumes."""
    options = {host: _start_one(plan, host, stack) for host in plan.layout.host_names}
    if plan.layout.shared_storage:
        if plan.layout.driver == "libvirt":
            # The user that all the libvirtds run as can already access this folder, and it is cleaned up last.
            shared = options["host1"]["DEFAULT"]["instances_path"]
        else:
            plan.folder.shared.mkdir(exist_ok=True)
            shared = str(plan.folder.shared)
        for sections in options.values():
            sections.setdefault("DEFAULT", {})["instances_path"] = shared
    if plan.layout.driver == "libvirt":
        # As with shared storage, every host's QEMU can already reach this folder.
        volumes = options[plan.layout.host_names[0]]["DEFAULT"]["instances_path"] + "/volumes"
        for sections in options.values():
            sections["libvirt"]["built_in_volumes_path"] = volumes
        options["services"] = {"services": {"volumes_path": volumes}}
    return options


def _start_one(plan: Plan, host: str, stack: contextlib.ExitStack) -> Options:
    folder = plan.folder
    if plan.layout.driver == "ironic":
        return ironic.compute_options(plan.layout, host)
    if plan.layout.driver == "libvirt":
        name = f"{host}-libvirtd"
        home, log_file = folder.hosts / host / "libvirt", folder.logs / f"{name}.log"
        libvirtd = PrivateLibvirtd(home, log_file=log_file, pid_file=folder.pids / name)
        options = stack.enter_context(libvirtd).compute_options()
        # The hosts share one machine, and so its name.
        options["libvirt"]["node_name"] = host
        return options
    return {"fake": {"path": str(folder.hosts / host)}} if plan.layout.driver == "fake" else {}
