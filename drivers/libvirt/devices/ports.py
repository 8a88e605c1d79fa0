"""Plugs ports on the host with os-vif. libvirt creates the tap when QEMU needs it."""

import contextlib
import functools
import logging
import socket
from collections.abc import Iterator
from typing import Any

from oslo_config import cfg

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices import privileged_helper
from wharfinger.drivers.libvirt.devices.model import Nic, Plug, Wiring

LOG = logging.getLogger(__name__)


class Ports:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._conf = conf

    def plug(self, server_id: str, nic: Nic, *, multiqueue: bool) -> None:
        if not (wiring := nic.wiring):
            return
        if wiring.plug is Plug.BRIDGE:
            if not _exists(wiring.bridge):
                LOG.error("Port %s needs the Linux bridge %s, which is not there.", nic.id, wiring.bridge)
                raise DriverError(f"The host has no bridge for the network of port {nic.id}.")
            return
        with _translate_errors(f"plug port {nic.id}"):
            plugin, described = self._plugin, _describe(server_id, nic, wiring, multiqueue=multiqueue)
            if wiring.plug is Plug.HYBRID and _exists(nic.own_bridge) and not _exists(nic.tap):
                # os-vif skips all work if the veth pair exists, but an earlier call may have died just after creating
                # it.
                plugin.unplug(*described)
            plugin.plug(*described)

    def unplug(self, server_id: str, nic: Nic) -> None:
        if nic.wiring and nic.wiring.plug is not Plug.BRIDGE:
            with _translate_errors(f"unplug port {nic.id}"):
                self._plugin.unplug(*_describe(server_id, nic, nic.wiring))

    @functools.cached_property
    def _plugin(self) -> Any:
        """Imported late: it takes most of a second, and a host on user networking never needs it."""
        import os_vif.objects
        from vif_plug_ovs import ovs, privsep

        os_vif.objects.register_all()
        privileged_helper.set_library_option(
            privsep.vif_plug.cfg_section, "helper_command", privileged_helper.helper_command(self._conf)
        )
        options = cfg.ConfigOpts()
        options.register_opts(ovs.OvsPlugin.CONFIG_OPTS, "ovs")
        for name in ("ovsdb_connection", "isolate_vif"):
            options.set_override(name, self._conf.libvirt[name], "ovs")
        return ovs.OvsPlugin(options.ovs)


def _describe(server_id: str, nic: Nic, wiring: Wiring, *, multiqueue: bool = False) -> tuple[Any, Any]:
    from os_vif.objects import instance_info, network, vif

    profile = vif.VIFPortProfileOpenVSwitch(
        interface_id=nic.id,
        datapath_type=wiring.datapath,
        create_port=True,
        create_tap=wiring.early_tap,
        multiqueue=multiqueue,
    )
    hybrid = wiring.plug is Plug.HYBRID
    port = (vif.VIFBridge if hybrid else vif.VIFOpenVSwitch)(
        id=nic.id,
        address=nic.mac,
        network=network.Network(id=nic.network_id, bridge=wiring.bridge, mtu=nic.mtu),
        plugin="ovs",
        port_profile=profile,
        vif_name=nic.tap,
        bridge_name=nic.own_bridge if hybrid else wiring.bridge,
    )
    return port, instance_info.InstanceInfo(uuid=server_id)


def _exists(link: str) -> bool:
    return any(name == link for _, name in socket.if_nameindex())


@contextlib.contextmanager
def _translate_errors(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # os-vif passes on errors of ovsdbapp, pyroute2 and oslo.privsep, some untyped.
        LOG.error("os-vif could not %s: %s: %s", purpose, type(error).__name__, error)
        raise DriverError(f"The host could not {purpose}.") from error
