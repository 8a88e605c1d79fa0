"""The interface of filters and weighers: all that a plugin from another package may rely on.

What a plugin reads here counts this scheduler's recent proposals as if they were claims. It is fetched from the
database only once some plugin reads it.
"""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from oslo_config import cfg

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.hosts.nodes import Site
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.placement.model import Provider

SECTION = "filter_scheduler"

Weights = NDArray[np.float64]


class Request(HostRequest, frozen=True, kw_only=True):
    # None unless the server is in a group that still exists.
    group: GroupPlacement | None
    # Given the IDs of servers, returns those of their hosts.
    hosts_of: Callable[[Collection[str]], Set[str]]


class Host(Protocol):
    """A node, as the database had it a moment ago."""

    @property
    def site(self) -> Site: ...

    @property
    def provider(self) -> Provider: ...

    @property
    def metadata(self) -> Mapping[str, Set[str]]:
        """That of all its host's aggregates, with each value split at commas."""

    @property
    def cpu_info(self) -> Mapping[str, Any]: ...

    @property
    def servers(self) -> int: ...

    @property
    def io_ops(self) -> int:
        """Its servers that are being built, moved, rebuilt, rescued, shelved or copied to an image."""


class Hosts(Protocol):
    """The hosts to be weighed. Every array is in the order of iteration."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Host]:
        """This is slow in a large cloud: prefer the arrays."""

    def free(self, resource_class: str) -> Weights: ...

    def has_trait(self, trait: str) -> NDArray[np.bool_]: ...

    def servers(self) -> Weights: ...

    def io_ops(self) -> Weights: ...

    def recent_failures(self) -> Weights | None:
        """Builds that failed in a row, fading to 0 with the age of the last. None if the whole cloud has none."""

    def by_host(self, values: Mapping[str, float]) -> Weights:
        """Values given by the ID of their host, and 0 for the rest."""


class Plugin:
    # Registered in [filter_scheduler] before the plugin is made.
    options: ClassVar[Sequence[cfg.Opt]] = ()

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.conf = conf

    def reads(self, key: str) -> bool:
        """Whether it heeds this key of an aggregate's metadata. Operators are told of keys that nothing reads."""
        return False


class Filter(Plugin, abc.ABC):
    """Asked about hosts from the best down, until a few have passed."""

    # Whether a rebuild with another image asks it about the server's own host.
    judges_image: ClassVar[bool] = False

    @abc.abstractmethod
    def passes(self, host: Host, request: Request) -> bool: ...

    def applies(self, request: Request) -> bool:
        """False if every host would pass. It is then asked about none."""
        return True

    def shortlist(self, request: Request) -> Collection[str] | None:
        """The IDs of the only hosts that could pass, if they are known: no others are looked at."""
        return None


class Weigher(Plugin, abc.ABC):
    """Its weights are scaled to be at most 1 in size, multiplied, and added to the others'. The highest sum wins."""

    multiplier = 1.0
    # An option that sets the multiplier. An aggregate's metadata of the same name overrides it for its hosts.
    multiplier_option: ClassVar[str | None] = None
    # The weight that scales to 0. None means the lowest among the hosts.
    zero: ClassVar[float | None] = None

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        if self.multiplier_option:
            self.multiplier = conf[SECTION][self.multiplier_option]

    def reads(self, key: str) -> bool:
        return key == self.multiplier_option

    @abc.abstractmethod
    def weigh(self, hosts: Hosts, request: Request) -> Weights | None:
        """One number for each host, or None if it has no preference."""
