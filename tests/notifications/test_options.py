import pytest

from tests.notifications.helpers import ON
from wharfinger.apidb.notifications import options
from wharfinger.apidb.records.operation import Notification
from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.conductor.notifications.image_urls import RETRY_SECONDS, ImageUrls

DRIVER = "[oslo_messaging_notifications]\ndriver = {}\n"
AS_IN_NOVA = DRIVER.format("messagingv2")


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "conductor.conf").write_text(text)
        return loading.load("test", ["--config-file", str(path)], options.register)

    return load


@pytest.mark.parametrize(
    ("config", "versioned", "unversioned"),
    [
        ("", False, False),
        (f"{DRIVER.format('noop')}[notifications]\nnotification_format = both", False, False),
        (DRIVER.format(""), False, False),
        (ON, True, False),
        (AS_IN_NOVA, False, True),
        (f"{AS_IN_NOVA}retry = -1", False, True),
        (f"{AS_IN_NOVA}[notifications]\nnotification_format = versioned", True, False),
        (f"{DRIVER.format('messaging')}[notifications]\nnotification_format = both", True, True),
        (AS_IN_NOVA + ON, True, True),
    ],
)
def test_novas_driver_and_our_switch_each_have_their_default_format(load, config, versioned, unversioned):
    settings = options.load_settings(conf := load(config), "conductor")
    assert (settings.versioned, settings.unversioned) == (versioned, unversioned)
    assert options.is_enabled(conf) == settings.enabled


@pytest.mark.parametrize("config", [DRIVER.format("log"), f"{AS_IN_NOVA}driver = routing", DRIVER.format("noop") + ON])
def test_a_driver_that_cannot_be_honoured_stops_the_daemon(load, config):
    with pytest.raises(SetupError, match="driver"):
        options.load_settings(load(config), "conductor")


def test_an_images_id_is_sent_bare_while_keystone_is_down_and_keystone_is_not_asked_each_time():
    calls, now = [], 0

    def url_of(image_id):
        calls.append(now)
        if now < RETRY_SECONDS:
            raise Unreachable("Keystone is down.")
        return f"https://glance/images/{image_id}"

    urls, sent = ImageUrls(url_of, lambda: now), []
    one = Notification(id="1", event="any", priority="INFO", publisher="", payload={"image_ref_url": "x"}, at=0)
    for now in (0, 1, RETRY_SECONDS):  # noqa: B007
        sent.append(urls.complete(one).payload["image_ref_url"])
    assert (sent, calls) == (["x", "x", "https://glance/images/x"], [0, RETRY_SECONDS])
