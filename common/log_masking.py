"""Masking secrets in log lines. Wharfinger's own code logs none, but a library's error may quote anything."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from oslo_config import cfg

from wharfinger.common import consoles
from wharfinger.common.protocol import image_tickets

MASK = "***"
# A shorter secret is likely to be an ordinary word, and masking that word everywhere would reveal it.
MIN_SECRET_LENGTH = 8

_URL = re.compile(r"://\S+")
# A bus's URL has a login for each of its brokers.
_LOGIN = re.compile(r"((?://|,)[^/:@,]{0,256}:)([^/@]{0,256}(?:@[^/@,]{0,256}){0,8})@")
_NAMES = r"password|admin_?pass|secret|token|user_?data|contents|private_key|authorization"
_NAMED_VALUE = re.compile(
    rf"""((?:{_NAMES})(?:\\?["']\s*:\s*|=|(?:(?<=-token)|(?<=authorization)):\ (?:basic\ |bearer\ )?)b?)
         (?: '(?:[^'\\]|\\.)*'? | "(?:[^"\\]|\\.)*"? | [^\s,;&)}}]+ )""",
    re.IGNORECASE | re.VERBOSE,
)
# A Keystone token, a console token or an image ticket.
_TOKEN = re.compile(rf"gAAAAA[\w=%-]{{20,}}|{consoles.TOKEN.pattern}|{image_tickets.PATTERN.pattern}")


class Masker:
    def __init__(self, confs: Iterable[cfg.ConfigOpts]) -> None:
        known = {secret for conf in confs for secret in _secrets(conf) if len(secret) >= MIN_SECRET_LENGTH}
        self._known = sorted(known, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        text = _URL.sub(lambda url: _LOGIN.sub(rf"\1{MASK}@", url[0]), text)
        return _TOKEN.sub(MASK, _NAMED_VALUE.sub(rf"\1{MASK}", text))


def _secrets(conf: cfg.ConfigOpts) -> Iterator[str]:
    for (section, name), option in list(conf.registered_options.items()):
        if option.secret and (value := (conf if section == "DEFAULT" else conf[section])[name]):
            for text in map(str, value if isinstance(value, list) else [value]):
                found = [login[2] for login in _LOGIN.finditer(text)] if _URL.search(text) else [text]
                yield from (*found, *map(unquote, found))
