"""The interface of filters and weighers: everything that a plugin from another package may rely on.

The values here count this scheduler's recent proposals as if they were claims. Each is fetched from the database only
when a plugin first reads it.
"""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from oslo_config import cfg

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.hosts.aggregates import Aggregate
from wharfinger.apidb.hosts.sites import Site
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.placement.model import Provider

SECTION = "filter_scheduler"

Weights = NDArray[np.float64]


class Request(HostRequest, frozen=True, kw_only=True):
    # None unless the server is in a group that still exists.
    group: GroupPlacement | None
    # Takes server IDs, and returns the IDs of their hosts.
    hosts_of: Callable[[Collection[str]], Set[str]]


class Host(Protocol):
    """A node, as the database had it a moment ago."""

    @property
    def site(self) -> Site: ...

    @property
    def provider(self) -> Provider: ...

    @property
    def metadata(self) -> Mapping[str, Set[str]]:
        """The metadata of all the host's aggregates, with each value split at commas."""

    @property
    def aggregates(self) -> Sequence[Aggregate]:
        """Each with its `name`, its `zone` and its own `metadata`."""

    @property
    def cpu_info(self) -> Mapping[str, Any]: ...

    @property
    def servers(self) -> int: ...

    @property
    def io_ops(self) -> int:
        """The number of its servers that are being built, moved, rebuilt, rescued, shelved or copied to an image."""


class Hosts(Protocol):
    """The hosts to be weighed. Every array is in the order of iteration."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Host]:
        """This is slow in a large cloud: prefer the arrays."""

    def free(self, resource_class: str) -> Weights: ...

    def has_trait(self, trait: str) -> NDArray[np.bool_]: ...

    def in_cell(self, cell: str) -> NDArray[np.bool_]: ...

    def servers(self) -> Weights: ...

    def io_ops(self) -> Weights: ...

    def recent_failures(self) -> Weights | None:
        """Consecutive failed builds, decreasing to 0 as the last failure ages. None if no host in the cloud has any."""

    def hypervisor_versions(self) -> Weights | None:
        """None if all hosts in the cloud have the same."""

    def image_properties(self, weights: Mapping[tuple[str, str], float]) -> Weights:
        """The sum over each host's servers of the weights of their images' standard properties, by name and value.

        Recent proposals are not counted.
        """

    def by_host(self, values: Mapping[str, float]) -> Weights:
        """Convert values by host ID to an array. Hosts that have no value get 0."""


class Plugin:
    # Registered in [filter_scheduler] before the plugin is created.
    options: ClassVar[Sequence[cfg.Opt]] = ()

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self.conf = conf

    def reads(self, key: str) -> bool:
        """Whether the plugin uses this key of aggregate metadata. Operators are told about keys that nothing reads."""
        return False


class Filter(Plugin, abc.ABC):
    """A filter is called for each host, starting with the best, until a few hosts have passed."""

    # Whether the filter is also run on the server's own host for a rebuild with another image.
    judges_image: ClassVar[bool] = False

    @abc.abstractmethod
    def passes(self, host: Host, request: Request) -> bool: ...

    def applies(self, request: Request) -> bool:
        """Return False if every host would pass. `passes` is then not called."""
        return True

    def shortlist(self, request: Request) -> Collection[str] | None:
        """The IDs of the only hosts that could pass, if known. No other host is checked."""
        return None


class Weigher(Plugin, abc.ABC):
    """Ranks hosts.

    Its weights are scaled to a magnitude of at most 1, multiplied by its multiplier, and added to those of the other
    weighers. The host with the highest sum is preferred.
    """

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
