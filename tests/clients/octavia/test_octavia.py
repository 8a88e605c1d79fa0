"""Octavia's own tasks and compute driver build an amphora's server, as a real guest with the demo image."""

import json
import re
import subprocess
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from harness import require_programs, until
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from harness.drivers.sandbox import BOOT_TIMEOUT
from harness.venvs import cached_venv, module_command
from tests.clients.checks import assert_sound, client_environment, contents, run
from tests.guests.helpers import headers_for, metadata_service

CONFIG = """
[service_auth]
auth_type = password
auth_url = {auth_url}
username = {username}
password = {password}
project_name = {project_name}
user_domain_name = Default
project_domain_name = Default
[certificates]
ca_certificate = ca.pem
ca_private_key = ca.key
server_certs_key_passphrase = {passphrase}
[health_manager]
heartbeat_key = {passphrase}
[controller_worker]
compute_driver = compute_nova_driver
image_driver = image_glance_driver
client_ca = ca.pem
amp_image_tag = amphora
amp_flavor_id = {flavor_id}
amp_boot_network_list = {network_id}
amp_active_wait_sec = 1
"""
PASSPHRASE = "thirty-two-characters-of-secrets"
NEW_AUTHORITY = "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.pem -subj /CN=octavia"


def test_an_amphora_is_built_with_its_keys_and_deleted(start_cloud, tmp_path):
    require_libvirt()
    require_demo_image()
    require_programs("openssl")
    octavia = cached_venv("octavia", ["octavia==19.*"])
    (tmp_path / "vendor.json").write_text('{"ntp": "a"}')
    options = f"[api]\nvendordata_jsonfile_path = {tmp_path}/vendor.json\n[libvirt]\nvirt_type = qemu"
    cloud = start_cloud("--driver", "libvirt", "--hosts", 1, config=options)
    admin, env = cloud.admin, client_environment(tmp_path)
    admin.image.put(f"/v2/images/{admin.image_id}/tags/amphora", expect=204)
    run(NEW_AUTHORITY.split(), tmp_path, env)
    ids = {"flavor_id": admin.server_body()["server"]["flavorRef"], "network_id": admin.network_id}
    login = cloud.clouds["wharfinger"]["auth"]
    (tmp_path / "octavia.conf").write_text(CONFIG.format(**login, **ids, passphrase=PASSPHRASE))
    tasks = [*module_command(octavia, "tests.clients.octavia.amphora_tasks"), "octavia.conf"]
    before = contents(cloud)

    printed = run([*tasks, "build"], tmp_path, env)
    amphora = json.loads(printed)
    server = admin.server(amphora["compute_id"])
    assert (amphora["status"], amphora["lb_network_ip"]) == ("ACTIVE", server["addresses"]["private"][0]["addr"])
    assert server["server_groups"] == [amphora["group_id"]]

    def told():
        console = admin.act(server["id"], "os-getConsoleOutput", {}, expect=200).json()["output"]
        return (line := re.search("GUEST-META (.*)\n", console)) and json.loads(line[1])

    meta = until(told, BOOT_TIMEOUT, interval=1)
    drive = unpacked_drive(cloud, tmp_path)
    files = {file["path"]: (drive / file["content_path"][1:]).read_bytes() for file in meta["files"]}
    pem = files["/etc/octavia/certs/server.pem"]
    certificate = x509.load_pem_x509_certificate(pem)
    assert certificate.subject.rfc4514_string() == f"CN={amphora['id']}"
    assert certificate.public_key() == load_pem_private_key(pem, None).public_key()
    assert files["/etc/octavia/certs/client_ca.pem"] == (tmp_path / "ca.pem").read_bytes()
    assert PASSPHRASE.encode() in files["/etc/octavia/amphora-agent.conf"]
    assert meta["hostname"] == f"amphora-{amphora['id']}.novalocal"
    assert json.loads((drive / "latest/vendor_data.json").read_text()) == {"ntp": "a"}
    metadata_service(cloud).get("/openstack/content/0000", headers=headers_for(cloud, server), expect=404)

    run([*tasks, "delete", printed], tmp_path, env)
    until(lambda: contents(cloud) == before)
    assert_sound(cloud)
    assert PASSPHRASE not in cloud.logs()


def unpacked_drive(cloud, folder):
    (image,) = Path(cloud.config("host1")["DEFAULT"]["instances_path"]).rglob("config.iso")
    extract = ["xorriso", "-osirrox", "on", "-indev", image, "-extract", "/openstack", "drive"]
    subprocess.run(extract, cwd=folder, check=True, capture_output=True)
    return folder / "drive"
