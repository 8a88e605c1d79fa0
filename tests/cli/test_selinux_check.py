"""The SELinux check, on a copy of the kernel's files. The labels are in an attribute that any user may set."""

import os
from types import SimpleNamespace

import pytest

from harness.machine import missing
from wharfinger.cli.check import selinux


class Host:
    def __init__(self, folder):
        self.kernel, self.instances = folder / "selinux", folder / "instances"
        (self.kernel / "booleans").mkdir(parents=True)

    def set(self, **values):
        for name, value in values.items():
            path = self.kernel / name if name == "enforce" else self.kernel / "booleans" / name
            path.write_text(value)

    def label(self, kind, name=""):
        (self.instances / name).mkdir(exist_ok=True)
        try:
            os.setxattr(self.instances / name, selinux.LABEL, f"system_u:object_r:{kind}:s0\0".encode())
        except OSError:
            missing("the temporary directory has no extended attributes")

    def check(self):
        return "\n".join(" ".join(result) for result in selinux.probe(SimpleNamespace(instances_path=self.instances)))


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path)
    monkeypatch.setattr(selinux, "SELINUX_FS", host.kernel)
    monkeypatch.setattr(selinux, "LABEL", "user.selinux")
    return host


def test_each_missing_step_is_named_until_the_host_is_ready(host):
    assert host.check() == "ok SELinux is disabled."
    host.set(enforce="0")
    assert [line.split()[0] for line in host.check().splitlines()] == ["warning", "warning"]
    host.set(enforce="1")
    assert host.check().startswith("FAILED Guests cannot start without Wharfinger's module")
    host.set(wharfinger_use_libvirt="0 1")
    assert "setsebool -P wharfinger_use_libvirt on" in host.check()
    host.set(wharfinger_use_libvirt="1 1")
    assert host.check().startswith(f"FAILED {host.instances} does not exist")
    host.instances.mkdir()
    assert "has the type unlabeled_t" in host.check()
    host.label("var_lib_t")
    assert f"semanage fcontext -a -t virt_image_t '{host.instances}(/.*)?'" in host.check()
    host.label("virt_image_t")
    host.label("var_lib_t", "_base")
    assert host.check().startswith(f"FAILED {host.instances}/_base does not have")
    host.label("virt_image_t", "_base")
    assert host.check() == "ok SELinux is enforcing, and instances_path has the right labels."


def test_nfs_needs_its_boolean_instead_of_a_label(host):
    host.set(enforce="1", wharfinger_use_libvirt="1 1", virt_use_nfs="0 0")
    host.label("nfs_t")
    assert "setsebool -P virt_use_nfs on" in host.check()
    host.set(virt_use_nfs="1 1")
    assert host.check().startswith("ok ")
