"""One chain request on one snapshot of the ledger, as the plain arrays that the compiled searches read."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import TOLERANCE, Residual
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.model.topology import Topology

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
# Numba compiles a function anew for each width of integer that it is given, and its `int` does not widen.
as_int = cast(Callable[[Any], int], np.int64)

ANY_NODE = -1
# The free bandwidth of a link that the slice may not use.
EXCLUDED_MBPS = -1.0
# Tighter than the ledger's, so that rounding never makes it reject what a search found.
SLACK = TOLERANCE / 2
DELAY_SLACK_MS = 1e-9
# A link with at most this many free VLAN tags takes no new route. They are kept for repeated crossings and reroutes.
RESERVED_TAG_COUNT = 32


class Problem(NamedTuple):
    """`free_cpu` and `free_mbps` are copies. `max_delay_ms` is one way, and infinite if there is no bound."""

    arc_start: Ints
    arc_node: Ints
    arc_link: Ints
    link_ends: Ints
    delay_ms: Floats
    free_cpu: Floats
    free_mbps: Floats
    is_end_allowed: NDArray[np.bool_]
    cpu: Floats
    bandwidth: float
    source: int
    destination: int
    max_delay_ms: float
    max_links: int

    def exclude_links(self, links: Iterable[int]) -> Problem:
        free_mbps = self.free_mbps.copy()
        free_mbps[list(links)] = EXCLUDED_MBPS
        return self._replace(free_mbps=free_mbps)

    @property
    def usable_links(self) -> NDArray[np.bool_]:
        return self.free_mbps >= self.bandwidth - SLACK


def build_problem(residual: Residual, demand: Demand) -> Problem | None:
    """Return `None` if the network is empty, or an endpoint is not in it."""
    topology, request = residual.topology, demand.request
    source = ANY_NODE if demand.source is None else topology.node_index.get(demand.source)
    destination = ANY_NODE if demand.destination is None else topology.node_index.get(demand.destination)
    if source is None or destination is None or not topology.node_ids:
        return None
    free_mbps, free_tags = np.minimum(residual.forward_mbps, residual.reverse_mbps), residual.free_tags
    # `argmin` takes a fraction of the time of a ufunc.
    if demand.avoid_links or (len(free_tags) and free_tags.item(free_tags.argmin()) <= RESERVED_TAG_COUNT):
        free_mbps[~get_usable_links(residual, demand)] = EXCLUDED_MBPS
    is_end_unrestricted = demand.end_nodes is None or destination != ANY_NODE
    return Problem(
        topology.arc_start,
        topology.arc_node,
        topology.arc_link,
        topology.link_ends,
        topology.delay_ms,
        residual.free_cpu.copy(),
        free_mbps,
        _get_full_mask(len(topology.node_ids)) if is_end_unrestricted else np.array(demand.end_nodes, np.bool_),
        np.array(request.cpu, np.float64),
        request.peak_mbps,
        source,
        destination,
        np.inf if request.max_rtt_ms is None else request.max_rtt_ms / 2 + DELAY_SLACK_MS,
        MAX_ROUTE_LINKS if request.max_links is None else min(request.max_links, MAX_ROUTE_LINKS),
    )


def get_usable_links(residual: Residual, demand: Demand) -> NDArray[np.bool_]:
    """Return, by link, whether it has VLAN tags for a new route and `demand` may cross it."""
    is_usable = residual.free_tags > RESERVED_TAG_COUNT
    if demand.avoid_links:
        is_usable[get_link_indices(residual.topology, demand.avoid_links)] = False
    return is_usable


def get_link_indices(topology: Topology, links: Iterable[str]) -> list[int]:
    """Return the indices of those of `links` that are up."""
    return [topology.link_index[link] for link in links if link in topology.link_index]


@lru_cache(maxsize=4)
def _get_full_mask(node_count: int) -> NDArray[np.bool_]:
    return np.ones(node_count, np.bool_)
