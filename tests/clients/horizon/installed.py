"""Horizon from PyPI, under Django's own web server."""

import contextlib
import fcntl
import secrets
import subprocess
from pathlib import Path

import requests

from harness import Client, free_ports, until
from harness.cloud import START_TIMEOUT
from harness.machine import environment, spawn
from harness.venvs import cached_venv


@contextlib.contextmanager
def running_horizon(auth_url, log):
    """Yields its URL."""
    venv = cached_venv("horizon", ["horizon==27.*"])
    env = {
        "DJANGO_SETTINGS_MODULE": "openstack_dashboard.settings",
        "PYTHONPATH": str(Path(__file__).parent),
        "PYTHONDONTWRITEBYTECODE": "",
        "HORIZON_KEYSTONE_URL": auth_url,
        "HORIZON_SECRET_KEY": secrets.token_hex(32),
    }
    _build_static_files(venv, env)
    with free_ports() as port:
        # With --insecure, the server also serves the static files.
        command = [venv / "bin/django-admin", "runserver", "--noreload", "--insecure", f"127.0.0.1:{port}"]
        with spawn(command, log, env) as server, contextlib.ExitStack() as stack:
            stack.callback(server.terminate)
            client = Client(f"http://127.0.0.1:{port}")

            def is_serving():
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                with contextlib.suppress(requests.ConnectionError):
                    return client.get("/auth/login/").status_code

            assert until(is_serving, START_TIMEOUT) == 200, log.read_text()
            yield client.url


def _build_static_files(venv, env):
    with (venv / "static-built").open("a+") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        mark.seek(0)
        if not mark.read():
            for arguments in (["collectstatic", "--noinput", "--link"], ["compress", "--force"]):
                subprocess.run([venv / "bin/django-admin", *arguments, "-v0"], env=environment(**env), check=True)
            mark.write("yes")
