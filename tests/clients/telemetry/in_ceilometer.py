"""Runs in Ceilometer's environment: `poll CONFIG`, or `parse CONFIG` with notifications on standard input."""

import json
import sys

from ceilometer import service
from ceilometer.compute import discovery
from ceilometer.event import converter
from ceilometer.meter import notifications
from stevedore import extension


def poll(conf):
    """What the compute agent does in one polling cycle, with all of its pollsters."""
    assert conf.libvirt_uri, "Ceilometer would use the system's libvirtd."
    servers, cache = discovery.InstanceDiscovery(conf).discover(None), {}
    pollsters = extension.ExtensionManager("ceilometer.poll.compute", invoke_on_load=True, invoke_args=(conf,))
    samples = []
    for pollster in pollsters:
        # Ceilometer's libvirt inspector has no network rates.
        if not pollster.name.endswith(".rate"):
            samples += [sample.as_dict() for sample in pollster.obj.get_samples(None, cache, servers)]
    return samples


def parse(conf):
    """What the notification agent makes of each notification, with its default definitions."""
    definitions = converter.setup_events(conf, extension.ExtensionManager("ceilometer.event.trait_plugin"))
    meters, parsed = notifications.ProcessMeterNotifications(conf, None), []
    for notification in json.load(sys.stdin):
        event = definitions.to_event("info", notification)
        traits = {trait.name: trait.value for trait in event.traits}
        samples = {sample.name: sample.volume for sample in meters.build_sample(notification)}
        parsed.append({"event": event.event_type, "traits": traits, "samples": samples})
    return parsed


if __name__ == "__main__":
    command = {"poll": poll, "parse": parse}[sys.argv[1]]
    print(json.dumps(command(service.prepare_service(["ceilometer"], [sys.argv[2]])), default=str))
