"""An installed Nova, whose schemas and classes the slow tests check ours against. None is copied into this project."""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

NOVA = "nova==34.*"


def nova_python():
    venv = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wharfinger", "nova")
    venv.parent.mkdir(parents=True, exist_ok=True)
    with venv.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (venv / "bin/pip").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", "--no-compile", NOVA], check=True)
    return venv / "bin/python"


def ask_nova(question, cases):
    """A verdict on each case, from the function of that name in nova_judge.py."""
    command = [nova_python(), "-W", "ignore", "-I", Path(__file__).with_name("nova_judge.py"), question]
    return json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))
