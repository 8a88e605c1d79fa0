"""Loading the filters and weighers that the operator enabled."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import stevedore
from oslo_config import cfg

from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.scheduler.options import BLAZAR_OPTIONS, BLAZAR_SECTION, OPTIONS
from wharfinger.scheduler.plugins import SECTION, Filter, Plugin, Weigher

FILTERS = "wharfinger.scheduler.filters"
WEIGHERS = "wharfinger.scheduler.weighers"
ALL_WEIGHERS = "all_weighers"
# The claim transaction enforces these policies. If the scheduler ignored them, its proposals would fail for ever.
ALWAYS_ENABLED = ("ServerGroupAntiAffinityFilter", "ServerGroupAffinityFilter")

P = TypeVar("P", bound=Plugin)


class PluginFailed(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def plugin_error(name: str, error: Exception) -> Exception:
    """The exception to raise for an error in a plugin. An unreachable database is not the plugin's fault."""
    return Unreachable(str(error)) if isinstance(error, Unreachable) else PluginFailed(name)


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, SECTION)
    conf.register_opts(BLAZAR_OPTIONS, BLAZAR_SECTION)
    for plugin in (*_filter_classes(conf).values(), *_weigher_classes(conf).values()):
        conf.register_opts(list(plugin.options), SECTION)


def load_filters(conf: cfg.ConfigOpts) -> dict[str, Filter]:
    return _instantiate(_filter_classes(conf), conf)


def load_weighers(conf: cfg.ConfigOpts) -> dict[str, Weigher]:
    return _instantiate(_weigher_classes(conf), conf)


def _filter_classes(conf: cfg.ConfigOpts) -> dict[str, type[Filter]]:
    return _classes(FILTERS, Filter, "enabled_filters", [*conf[SECTION].enabled_filters, *ALWAYS_ENABLED])


def _weigher_classes(conf: cfg.ConfigOpts) -> dict[str, type[Weigher]]:
    # Nova's configuration names weighers by their import paths.
    names = [path.rpartition(".")[2] for path in conf[SECTION].weight_classes]
    if ALL_WEIGHERS in names:
        names = [*_installed(WEIGHERS), *(name for name in names if name != ALL_WEIGHERS)]
    return _classes(WEIGHERS, Weigher, "weight_classes", names)


def _installed(namespace: str) -> list[str]:
    return sorted(stevedore.NamedExtensionManager(namespace, []).entry_points_names())


def _classes(namespace: str, base: type[Plugin], option: str, names: Sequence[str]) -> dict[str, type[P]]:
    classes: dict[str, Any] = {}
    for name in filter(None, names):
        if name not in (installed := _installed(namespace)):
            raise SetupError(f"[{SECTION}] {option}: {name} is not installed. Installed: {', '.join(installed)}.")
        with _reporting_load_errors(name):
            classes[name] = stevedore.DriverManager(namespace, name).driver
            if not issubclass(classes[name], base):
                raise TypeError(f"it is not a {base.__name__}")
    return classes


def _instantiate(classes: dict[str, type[P]], conf: cfg.ConfigOpts) -> dict[str, P]:
    plugins = {}
    for name, plugin in classes.items():
        with _reporting_load_errors(name):
            plugins[name] = plugin(conf)
    return plugins


@contextlib.contextmanager
def _reporting_load_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SetupError(f"The scheduler plugin {name} cannot be loaded: {error}") from error
