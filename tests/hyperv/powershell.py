"""The real pwsh, with the stand-in module in the place of Hyper-V's."""

import atexit
import functools
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import require_programs, until
from harness.machine import environment, missing, spawn

HERE = Path(__file__).parent
NOT_INSTALLABLE = 127


@functools.cache
def _home():
    """Short, for it holds sockets."""
    folder = Path(tempfile.mkdtemp(prefix="pwsh-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def program():
    found = subprocess.run([HERE.parents[1] / "tools" / "find-pwsh"], capture_output=True, text=True)
    if found.returncode == NOT_INSTALLABLE:
        missing(found.stderr.strip())
    assert not found.returncode, found.stderr
    require_programs("qemu-img", "xorriso")
    return found.stdout.strip()


def variables():
    return dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(_home())) | {
        "PSModulePath": str(HERE / "modules"),
        "POWERSHELL_TELEMETRY_OPTOUT": "1",
        "POWERSHELL_UPDATECHECK": "Off",
        "DOTNET_EnableDiagnostics": "0",
        # Optimising hot code takes more time than it saves in a short run.
        "DOTNET_TieredPGO": "0",
    }


def run_file(name, *arguments):
    command = [program(), "-NoProfile", "-NonInteractive", "-File", HERE / name, *arguments]
    done = subprocess.run(command, env=environment(**variables()), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def command_for(hosts_folder):
    """The value of [hyperv] command that reaches the stand-in hosts in a folder."""
    return shlex.join([sys.executable, "-IS", str(HERE / "relay.py"), str(_shells()), f"{hosts_folder}/{{address}}"])


@functools.cache
def _shells():
    path, log = _home() / "shells", _home() / "shells.log"
    process = spawn([program(), "-NoProfile", "-NonInteractive", "-File", HERE / "shells.ps1", path], log, variables())
    atexit.register(process.wait)
    atexit.register(process.kill)
    until(lambda: path.exists() or process.poll() is not None)
    assert path.exists(), log.read_text()
    return path
