"""What the metadata service and the console proxy need besides an address and a database."""

from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from wharfinger.api.console import pages
from wharfinger.api.metadata.daemon import shared_secrets
from wharfinger.cli.check.results import Verdict, ok, warning

SHORTEST_SECRET = 16


def probe_secret(conf: cfg.ConfigOpts) -> Iterator[Verdict]:
    if min(map(len, shared_secrets(conf))) < SHORTEST_SECRET:
        yield warning(f"The shared secret has fewer than {SHORTEST_SECRET} characters, so it may be guessed.")
    else:
        yield ok("The shared secret is set. Neutron's metadata agents need the same.")


def probe_novnc(conf: cfg.ConfigOpts) -> Iterator[Verdict]:
    lack = pages.why_unusable(Path(conf.console.novnc_path))
    yield warning(lack) if lack else ok(f"noVNC is in {conf.console.novnc_path}.")
