"""A daemon in the real shell, whose loop is stuck for as long as the file `wedge` exists."""

import time
from pathlib import Path

from wharfinger.common.service.daemon import Daemon


class Wedging:
    def handle(self, items):
        pass

    def tick(self):
        while Path("wedge").exists():
            time.sleep(0.05)


Daemon(program="wedging", credentials=frozenset(), start=lambda process: process.runtime().start(Wedging())).main()
