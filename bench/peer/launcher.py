"""Runs a console script of the peer's environment: the arguments are the script's name and its own arguments."""

import importlib
import runpy
import sys
from pathlib import Path


def load_application(module: str) -> object:
    """Called by gunicorn. The application would pass gunicorn's arguments to oslo.config, so they are removed."""
    del sys.argv[1:]
    return importlib.import_module(module).application


def main(script: str, *arguments: str) -> None:
    # Importing nova.conf would probe the default route for this host's address, even when my_ip is set.
    vars(importlib.import_module("oslo_utils.netutils"))["get_my_ipv4"] = lambda: "127.0.0.1"
    sys.argv = [str(Path(sys.executable).with_name(script)), *arguments]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
