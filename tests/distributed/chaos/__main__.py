"""python -m tests.distributed.chaos [--seconds N] [--seed N] [--single [--quorum]] [--recovery]"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path

from tests.distributed.chaos.fences import FencesAndPowerCuts
from tests.distributed.chaos.recovery import Recoveries
from tests.distributed.chaos.run import QUORUM_QUEUES, SETTLE_SECONDS, run


def main():
    parser = argparse.ArgumentParser("tox -e chaos --", description="Run random work on a cloud while it is killed.")
    parser.add_argument("--seconds", type=int, default=270, help="how long the faults go on (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    parser.add_argument("--single", action="store_true", help="use one MariaDB and one RabbitMQ, and not clusters")
    parser.add_argument("--quorum", action="store_true", help="use quorum queues, as the cluster always does")
    parser.add_argument("--recovery", action="store_true", help="leave fences and evacuations to automatic recovery")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes too")
    asked = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="wharfinger-chaos-"))
    config = QUORUM_QUEUES if asked.quorum else ""
    incidents = Recoveries if asked.recovery else FencesAndPowerCuts
    run(folder, asked.seed, asked.seconds, config, not asked.single, SETTLE_SECONDS, incidents)
    print("The promise was kept.")
    if not asked.keep:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
