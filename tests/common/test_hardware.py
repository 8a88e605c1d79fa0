import pytest

from wharfinger.common.guest.hardware import Topology, UnsupportedHardware, cpu_topology, reject_unsupported
from wharfinger.common.model import Flavor, Image


def settings(text, prefix=""):
    return {prefix + key: value for key, _, value in (pair.partition("=") for pair in text.split(",") if pair)}


def topology(vcpus, specs, properties):
    flavor = Flavor(id="1", name="f", vcpus=vcpus, memory_mb=64, root_gb=1, extra_specs=settings(specs, "hw:cpu_"))
    return cpu_topology(flavor, Image(id="i", properties=settings(properties, "hw_cpu_")))


@pytest.mark.parametrize(
    ("vcpus", "specs", "properties", "expected"),
    [
        (8, "", "", (8, 1, 1)),
        (8, "sockets=2", "", (2, 4, 1)),
        (8, "sockets=2", "threads= 2,cores=", (2, 2, 2)),
        (8, "cores=4", "cores=4", (2, 4, 1)),
        (8, "max_sockets=4", "max_sockets=3", (2, 4, 1)),
        (12, "max_sockets=1,max_cores=4", "", (1, 4, 3)),
        (7, "max_sockets=2", "", (1, 7, 1)),
    ],
)
def test_the_topology_has_the_most_sockets_that_flavor_and_image_allow(vcpus, specs, properties, expected):
    assert topology(vcpus, specs, properties) == Topology(*expected)


@pytest.mark.parametrize(
    ("specs", "properties", "words"),
    [
        ("sockets=3", "", "8 vCPUs cannot be laid out with cpu_sockets=3"),
        ("max_sockets=1,max_cores=2", "max_threads=2", "cannot be laid out"),
        ("max_cores=2", "cores=4", "cannot be laid out"),
        ("cores=2", "cores=4", "hw_cpu_cores=4 conflicts"),
        ("max_cores=2", "max_cores=4", "hw_cpu_max_cores=4 exceeds"),
        ("threads=-1", "", "flavor's hw:cpu_threads must be a whole number"),
        ("", "sockets=two", "image's hw_cpu_sockets must be a whole number"),
    ],
)
def test_a_topology_that_cannot_be_is_refused(specs, properties, words):
    with pytest.raises(UnsupportedHardware, match=words):
        topology(8, specs, properties)


@pytest.mark.parametrize(
    ("feature", "unbuilt", "harmless"),
    [
        ("pinned CPUs", "hw:cpu_policy= Dedicated,hw:cpu_policy=mixed", "hw:cpu_policy=shared"),
        ("pinned CPUs", "hw:cpu_realtime=Yes,hw:cpu_dedicated_mask=0-1", "hw:cpu_realtime=no"),
        ("pinned CPUs", "hw:cpu_thread_policy=isolate,resources:PCPU=2", "resources:PCPU=0"),
        ("huge pages", "hw:mem_page_size=large,hw:mem_page_size=2MB", "hw:mem_page_size=small,hw:mem_page_size="),
        ("NUMA", "hw:numa_nodes=2,hw:numa_cpus.0=0", "hw:numa_nodes=1"),
        ("passed-through", "pci_passthrough:alias=a:1,accel:device_profile=p,resources:VGPU=1", "resources:CUSTOM_A=1"),
        ("encryption", "hw:mem_encryption=true,hw:ephemeral_encryption=1", "hw:mem_encryption=false"),
        ("secure boot", "os:secure_boot=required", "os:secure_boot=optional"),
        ("a limit", "quota:disk_read_bytes_sec=1", "my_quota:anything=1"),
    ],
)
def test_what_is_not_built_is_refused_in_a_flavor_and_in_an_image(feature, unbuilt, harmless):
    for pair in unbuilt.split(","):
        with pytest.raises(UnsupportedHardware, match=f"flavor's {pair.partition('=')[0]} asks for .*{feature}"):
            reject_unsupported("flavor", settings(pair))
        with pytest.raises(UnsupportedHardware, match=f"image's .* asks for .*{feature}"):
            reject_unsupported("image", settings(pair.replace("hw:", "hw_").replace("os:", "os_")))
    for pair in harmless.split(","):
        reject_unsupported("flavor", settings(pair))
