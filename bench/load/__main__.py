"""Run one scenario on a cloud that is already running, and print its phases as JSON.

The login must be an administrator's. The scenario deletes what it creates. The exit status is 1 if any task failed.
"""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

import urllib3

from bench.arguments import positive
from bench.load.client import RequestFailed, first_image_id, login
from bench.load.phases import Recorder
from bench.load.placement import PlacementScenarios
from bench.load.servers import Servers, life_cycle


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench load", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("scenario", choices=["boot", "detail", "candidates", "claims", "nested"])
    add("--clouds", type=Path, required=True, metavar="FILE", help="a clouds.yaml")
    add("--cloud", required=True, metavar="NAME", help="the entry of that file")
    add("-n", "--count", type=positive, default=100, help="the number of servers, providers or claims")
    add("-c", "--concurrency", type=positive, default=8, help="the number of tasks that run at once")
    add("--image", metavar="ID", help="boot, detail: the image, instead of the first that is listed")
    add("--flavor", metavar="ID", default="1", help="boot, detail: the flavor")
    add("--poll", type=float, default=0.5, help="boot, detail: seconds between requests for a server's status")
    add("--providers", type=positive, default=1, help="claims: the number of providers")
    add("--devices", type=positive, default=8, help="nested: the number of child providers")
    add("--groups", type=positive, default=6, help="nested: the number of request groups")
    add("--repeat", type=positive, default=11, help="how often each list or search is timed")
    add("--time-limit", type=positive, default=600, help="seconds allowed for each phase")
    return parser.parse_args()


def run(recorder: Recorder, options: argparse.Namespace) -> None:
    services = login(options.clouds, options.cloud)
    if options.scenario in ("boot", "detail"):
        image_id = options.image or first_image_id(services["image"])
        servers = Servers(services["compute"], image_id, options.flavor, options.poll)
        life_cycle(recorder, servers, options.count, options.repeat if options.scenario == "detail" else 0)
        return
    with PlacementScenarios(recorder, services["placement"]) as scenarios:
        if options.scenario == "candidates":
            scenarios.candidates(options.count, options.repeat)
        elif options.scenario == "claims":
            scenarios.claims(options.count, options.providers)
        else:
            scenarios.nested(options.devices, options.groups, options.repeat)


def main() -> int:
    options = parse_arguments()
    recorder = Recorder(options.concurrency, options.time_limit)
    try:
        run(recorder, options)
    except (OSError, RequestFailed, urllib3.exceptions.HTTPError) as error:
        sys.exit(f"The scenario failed: {error}")
    finally:
        print(json.dumps({name: dataclasses.asdict(phase) for name, phase in recorder.phases.items()}, indent=2))
    return 1 if any(phase.errors for phase in recorder.phases.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
