"""`python -m bench [NAME] [OPTION...]` runs one benchmark or benchmarking tool. The default is `servers`."""

import os
import runpy
import sys

NAMES = (
    "servers",
    "placement",
    "scheduler",
    "scale",
    "hangs",
    "fairness",
    "live_migration",
    "recovery",
    "images",
    "startup",
    "plot",
    "load",
    "peer",
)

name = sys.argv.pop(1) if sys.argv[1:] and not sys.argv[1].startswith("-") else NAMES[0]
if name not in NAMES:
    sys.exit(f"There is no benchmark {name!r}. Choose from {', '.join(NAMES)}.")
os.environ["no_proxy"] = "127.0.0.1"
runpy.run_module(f"bench.{name}", run_name="__main__", alter_sys=True)
