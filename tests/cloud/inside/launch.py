"""Starts a real service. Like the rest of this folder, it runs in the services' own environment."""

import importlib
import runpy
import sys
from pathlib import Path

from oslo_utils import netutils

# Their options' defaults would look for a route to the outside.
netutils.get_my_ipv4 = lambda: "127.0.0.1"
netutils.get_my_ipv6 = lambda: "::1"


def application(service):
    """For gunicorn, whose arguments oslo.config must not see."""
    del sys.argv[1:]
    if service == "cinder":
        return cinder()
    api = importlib.import_module(f"{service}.wsgi.api").application
    if service == "neutron":
        # Neutron loads its policy in the first request, without a lock. Another thread meanwhile finds no rules, and
        # answers 403. The conductor's periodic reads make such a pair of requests likely.
        importlib.import_module("neutron.policy").init()
    return api


def cinder():
    """Its API, scheduler and volume service share this process, and so need no broker."""
    sys.argv += ["--config-file", "cinder.conf"]
    importlib.import_module("cinder.monkey_patch").patch()
    api = importlib.import_module("cinder.wsgi.api").application
    create = importlib.import_module("cinder.service").Service.create
    create(binary="cinder-scheduler").start()
    create(binary="cinder-volume", host="cinder@store", service_name="store").start()
    return api


if __name__ == "__main__":
    sys.argv = [str(Path(sys.executable).with_name(sys.argv[1])), *sys.argv[2:]]
    runpy.run_path(sys.argv[0], run_name="__main__")
