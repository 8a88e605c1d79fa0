import oslo_messaging
import pytest
from oslo_config import cfg

from harness import until

pytestmark = [pytest.mark.real, pytest.mark.slow]

# As in a nova.conf.
CONFIG = """
[DEFAULT]
instance_usage_audit = True
[notifications]
notification_format = both
bdms_in_notifications = False
[oslo_messaging_notifications]
driver = messagingv2
topics = metering
"""


class Listener:
    def __init__(self):
        self.heard, self.payloads = {}, {}

    def info(self, context, publisher_id, event_type, payload, metadata):
        self.payloads[event_type] = payload
        if event_type.startswith("instance."):
            self.heard[metadata["message_id"]] = event_type, payload["nova_object.data"]["uuid"]


def test_a_listener_written_for_nova_hears_what_happened_before_it_came(start_module_cloud):
    cloud = start_module_cloud("--distributed", "--hosts", 1, config=CONFIG)
    server_id = cloud.demo.boot()["id"]
    cloud.kill("conductor")
    cloud.demo.delete(server_id)

    url, listener = cloud.config("conductor")["DEFAULT"]["transport_url"], Listener()
    transport = oslo_messaging.get_notification_transport(cfg.ConfigOpts(), url)
    targets = [oslo_messaging.Target(exchange="nova", topic=topic) for topic in ("versioned_notifications", "metering")]
    server = oslo_messaging.get_notification_listener(transport, targets, [listener])
    server.start(override_pool_size=1)
    try:
        until(lambda: len(listener.heard) == 7 and "compute.instance.delete.end" in listener.payloads)
    finally:
        server.stop()
        server.wait()
        transport.cleanup()
    events = ["create.start", "create.end", "delete.start", "shutdown.start", "exists", "shutdown.end", "delete.end"]
    log = cloud.admin.compute.read("/os-instance_usage_audit_log")["instance_usage_audit_logs"]
    assert log["overall_status"] == "ALL hosts done. 0 errors."
    assert list(listener.heard.values()) == [(f"instance.{event}", server_id) for event in events]
    assert listener.payloads["instance.create.end"]["nova_object.data"]["block_devices"] is None
    image_url = listener.payloads["compute.instance.create.end"]["image_ref_url"]
    assert image_url == f"{cloud.demo.image.url}/images/{cloud.demo.image_id}"
