"""The Compute API's options for the consoles that it hands out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from oslo_config import cfg

from wharfinger.common.consoles import Console

OPTIONS = {
    "vnc": [
        cfg.BoolOpt("enabled", default=True, help="Whether users may have VNC consoles."),
        cfg.URIOpt(
            "novncproxy_base_url",
            default="http://127.0.0.1:6080/vnc_lite.html",
            schemes=["http", "https"],
            help="The URL at which users reach noVNC's page on wharfinger-console.",
        ),
    ],
    "serial_console": [
        cfg.BoolOpt("enabled", default=True, help="Whether users may have serial consoles."),
        cfg.URIOpt(
            "base_url",
            default="ws://127.0.0.1:6080/",
            schemes=["ws", "wss"],
            help="The URL at which users reach wharfinger-console.",
        ),
    ],
    "consoleauth": [
        cfg.IntOpt("token_ttl", default=600, min=1, max=86400, help="Seconds for which a token opens its console."),
        cfg.BoolOpt(
            "enforce_session_timeout", default=False, help="Whether an open console closes when its token expires."
        ),
    ],
}


@dataclass(frozen=True)
class ConsoleSettings:
    # Only for the console types that are enabled.
    base_urls: Mapping[Console, str]
    token_seconds: int
    ends_sessions: bool

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> Self:
        kinds = (
            (Console.VNC, conf.vnc.enabled, conf.vnc.novncproxy_base_url),
            (Console.SERIAL, conf.serial_console.enabled, conf.serial_console.base_url),
        )
        urls = {console: url for console, enabled, url in kinds if enabled}
        return cls(urls, conf.consoleauth.token_ttl, conf.consoleauth.enforce_session_timeout)


def register(conf: cfg.ConfigOpts) -> None:
    for section, options in OPTIONS.items():
        conf.register_opts(options, section)
