"""Virtual environments for other projects' code, installed from PyPI into a cache folder on first use."""

import fcntl
import hashlib
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
# The checkout goes last on the path, or its placement/ folder would hide the real Placement.
_RUN_MODULE = f"""
import runpy, sys
sys.path.append({str(CHECKOUT)!r})
runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
"""


def cached_venv(name: str, requirements: Sequence[str], *, precompile: bool = False) -> Path:
    """Return an environment that has the requirements, on this interpreter. Several processes may ask at once.

    Without `precompile`, installing is much faster, and each module is compiled when it is first imported.
    """
    digest = hashlib.sha256(repr((sys.base_prefix, sys.version, *requirements)).encode()).hexdigest()
    venv = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wharfinger", f"{name}-{digest[:8]}")
    venv.parent.mkdir(parents=True, exist_ok=True)
    with venv.with_name(f"{venv.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (venv / "complete").exists():
            print(f"Installing {name} in {venv}", file=sys.stderr, flush=True)
            subprocess.run([sys.executable, "-I", "-m", "venv", "--clear", venv], check=True)
            options = ["--quiet", "--compile" if precompile else "--no-compile"]
            # Standard output may be the caller's result.
            subprocess.run([venv / "bin/pip", "install", *options, *requirements], stdout=2, check=True)
            (venv / "complete").touch()
    return venv


def module_command(venv: Path, module: str) -> list[str]:
    """The command that runs a module of this checkout in `venv`, where it cannot import `wharfinger` or `harness`."""
    return [str(venv / "bin/python"), "-I", "-W", "ignore", "-c", _RUN_MODULE, module]
