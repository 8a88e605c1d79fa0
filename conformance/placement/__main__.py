"""Run Placement's own gabbi suite against Wharfinger's Placement API. The exit status is 1 if any test fails."""

import argparse
import json
import subprocess
import sys

from conformance.placement.installed import placement_venv, reference_command, wharfinger_command
from harness.machine import environment, free_ports
from harness.venvs import module_command


def main() -> int:
    parser = argparse.ArgumentParser("tools/placement-conformance", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="which of the suite's files to run, as in 'usage*'")
    parser.add_argument("--reference", action="store_true", help="test the real Placement instead, to check the runner")
    options = parser.parse_args()
    server = reference_command() if options.reference else wharfinger_command()
    runner = module_command(placement_venv(), "conformance.placement.gabbi_runner")
    with free_ports() as port:
        command = [*runner, json.dumps(server), str(port), *options.patterns]
        return subprocess.run(command, env=environment(), check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
