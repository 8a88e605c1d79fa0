"""A running cloud's listening sockets and secrets, and a command's error output."""

import json

import psutil


def listening(processes):
    """The address and port of every TCP listener and every UDP socket of those processes."""
    found = set()
    for process in processes:
        try:
            sockets = process.net_connections("inet")
        except psutil.NoSuchProcess:
            continue
        found |= {tuple(each.laddr) for each in sockets if each.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)}
    return found


def secrets_of(cloud):
    """Every password that `wharfinger up` made, and the admin's token."""
    found = {entry["auth"]["password"] for entry in cloud.clouds.values()}
    found |= {cloud.config("api")["keystone_authtoken"]["password"], cloud.admin.token}
    backends = cloud.dir / "data" / "passwords.json"
    return found | set(json.loads(backends.read_text()).values() if backends.exists() else ())


def refusal(done, status=1):
    """Check that a finished command failed with a one-line error, and return that line."""
    assert done.returncode == status, done.stdout + done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr
