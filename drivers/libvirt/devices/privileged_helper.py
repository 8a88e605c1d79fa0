"""Configures the helper process that runs os-vif's and os-brick's root operations. oslo.privsep starts it on demand."""

import os
import shlex
import sysconfig
from pathlib import Path

from oslo_config import cfg

from wharfinger.common.config.loading import escape


def helper_command(conf: cfg.ConfigOpts) -> str:
    sudo = ["sudo", "-n"] if os.geteuid() else []
    return conf.libvirt.privsep_helper or shlex.join(
        [*sudo, str(Path(sysconfig.get_path("scripts"), "privsep-helper"))]
    )


def set_library_option(section: str, name: str, value: object) -> None:
    """These libraries read only oslo.config's global object, which nothing else here uses."""
    cfg.CONF.set_override(name, escape(value), section)
