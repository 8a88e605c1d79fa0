"""Debian's Prometheus exporter for libvirt, which labels its metrics from Nova's metadata element."""

import contextlib

import requests
from prometheus_client.parser import text_string_to_metric_families

from harness import Client, free_ports, require_programs, until
from harness.machine import spawn

EXPORTER = "prometheus-libvirt-exporter"


def test_a_real_guests_metrics_are_labelled_with_its_server(metered, tmp_path):
    (program,), (cloud, server, uri) = require_programs(EXPORTER, package=EXPORTER), metered
    with free_ports() as port, contextlib.ExitStack() as stack:
        options = [f"--web.listen-address=127.0.0.1:{port}", f"--libvirt.uri={uri}", "--libvirt.export-nova-metadata"]
        stack.callback(stack.enter_context(spawn([program, *options], tmp_path / "exporter.log")).kill)

        def scrape():
            with contextlib.suppress(requests.ConnectionError):
                return Client(f"http://127.0.0.1:{port}").get("/metrics", expect=200).text

        families = text_string_to_metric_families(until(scrape))
    samples = {sample.name: sample for family in families for sample in family.samples}
    assert samples["libvirt_up"].value == 1
    cpu = samples["libvirt_domain_info_cpu_time_seconds_total"]
    assert cpu.value > 0
    assert cpu.labels == {
        "domain": server["OS-EXT-SRV-ATTR:instance_name"],
        "uuid": server["id"],
        "name": "metered",
        "flavor": "m1.tiny",
        "project_name": cloud.clouds["wharfinger-demo"]["auth"]["project_name"],
    }
