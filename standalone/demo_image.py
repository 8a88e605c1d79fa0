"""The `demo` image: a tiny Linux guest, built from this machine's package sources on first use."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from wharfinger.common.errors import SetupError

DISK_FORMAT = "qcow2"
BUILD_SCRIPT = Path(__file__).with_name("demo_image.sh")
GUEST_SCRIPT = Path(__file__).with_name("demo_init.sh")
PROGRAMS = ("bash", "apt-get", "dpkg-deb", "qemu-img")


def path(announce: Callable[[str], None] = lambda line: None) -> Path:
    """The path of the cached image. `announce` is called if the image has to be built first."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "wharfinger"
    recipe = hashlib.sha256(BUILD_SCRIPT.read_bytes() + GUEST_SCRIPT.read_bytes()).hexdigest()
    image = folder / f"demo-{recipe[:12]}.{DISK_FORMAT}"
    if image.exists():
        return image
    if missing := [program for program in PROGRAMS if not shutil.which(program)]:
        raise _cannot_build(f"{missing[0]} is not installed")
    announce(f"Building the demo image from the distribution's kernel and BusyBox, once, into {folder}.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "demo.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not image.exists():
                _build(image)
    except OSError as error:
        raise _cannot_build(str(error)) from error
    return image


def _build(image: Path) -> None:
    for abandoned in image.parent.glob("demo-build-*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    log = image.with_name("demo.log")
    with tempfile.TemporaryDirectory(prefix="demo-build-", dir=image.parent) as work, log.open("w") as output:
        build = subprocess.run(["bash", BUILD_SCRIPT], cwd=work, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        if build.returncode:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise _cannot_build(f"{last_line} (see {log})")
        with Path(work, "demo.qcow2").open("rb") as built:
            os.fsync(built.fileno())
            os.replace(built.name, image)


def _cannot_build(reason: str) -> SetupError:
    return SetupError(
        f"The demo image cannot be built here: {reason}. Upload any x86_64 cloud image, such as CirrOS, instead:\n"
        "  openstack image create --public --disk-format qcow2 --container-format bare --file FILE demo"
    )
