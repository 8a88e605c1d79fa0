"""`python -m tests.cloud DIR` keeps the cloud of these tests running, for runs of pytest with CLOUD_DIR=DIR."""

import signal
import sys
from pathlib import Path

from tests.cloud.site import Site

signal.signal(signal.SIGTERM, lambda *_: sys.exit())
with Site(Path(sys.argv[1]).absolute()) as site:
    print(f"ready: OS_CLIENT_CONFIG_FILE={site.dir}/clouds.yaml OS_CLOUD=wharfinger-demo", flush=True)
    signal.pause()
