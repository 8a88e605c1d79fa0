"""Domain XML for the serial ports, and the log of the first."""

import xml.etree.ElementTree as ET

from wharfinger.drivers.libvirt.domain.elements import Definition, add, child, replace_children
from wharfinger.drivers.libvirt.parts import Kind


def render(domain: ET.Element, definition: Definition) -> None:
    port = add(child(domain, "devices"), "serial", type="pty")
    add(port, "log", file=str(definition.only(Kind.CONSOLE_LOG).source), append="on")
    for _ in range(1, definition.machine.serial_ports):
        add(child(domain, "devices"), "serial", type="pty")


def relocate(domain: ET.Element, destination: ET.Element, definition: Definition) -> None:
    # libvirt lists the first serial port a second time, as the console.
    for port in (*domain.iterfind("devices/serial[log]"), *domain.iterfind("devices/console")):
        replace_children(port, child(destination, "devices/serial"), "source", "log")
