"""The reservations on a network, and immutable snapshots of its residual capacity."""

from collections.abc import Mapping, Sequence
from itertools import count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.model.resources import VLAN_IDS, ResourceVector
from ryu_dcbns.model.topology import Topology

# Amounts this close count as equal, so that 0.1 + 0.2 fits in 0.3.
TOLERANCE = 1e-7
# Reservations are summed as integer billionths, so that releasing them all leaves exactly zero.
_SCALE = 1e9
# In the order of `ResourceVector`'s fields. A host link with no stated capacity is unlimited.
_SHORTFALLS = (
    "node {} lacks {:g} free cores",
    *["link {} lacks {:g} Mbit/s"] * 2,
    "link {} lacks {:g} VLAN tags",
    *["the host link at {} lacks {:g} Mbit/s"] * 2,
)
_FIRST_HOST_FIELD = ResourceVector._fields.index("host_send_mbps")
# The fields before this one have capacities. In the others, the free amount is the negative of the booked one.
_FIRST_STATISTICAL_FIELD = ResourceVector._fields.index("statistical_forward_mbps")

type Floats = NDArray[np.float64]


class InsufficientCapacityError(Exception):
    """A reservation does not fit. Nothing was reserved."""


class Residual:
    """An immutable snapshot of free capacity. All planning and all user code read this, never the ledger.

    `indices` and `free` have one item for each field of `ResourceVector`. Nodes and links are indexed as in `topology`.
    The ledger's own snapshot counts only hard slices' bandwidth; `subtract_load` adds the statistical forecast.
    """

    __slots__ = ("_free_mbps", "forward_mbps", "free", "free_cpu", "free_tags", "indices", "reverse_mbps", "topology")

    def __init__(self, topology: Topology, indices: Sequence[Mapping[Any, int]], free: Sequence[Floats]) -> None:
        """The arrays of `free` must be read-only."""
        self.topology, self.indices, self.free = topology, indices, free
        self.free_cpu, self.forward_mbps, self.reverse_mbps, self.free_tags = free[:_FIRST_HOST_FIELD]
        self._free_mbps: Floats | None = None

    @property
    def free_mbps(self) -> Floats:
        """What each link can give in both directions at once."""
        if self._free_mbps is None:
            self._free_mbps = _freeze(np.minimum(self.forward_mbps, self.reverse_mbps))
        return self._free_mbps

    def get_residual(self) -> Residual:
        return self

    def get_host_free_mbps(self, port: object) -> tuple[float, float]:
        """Return the rates at which the host at `port` can still send and receive."""
        index = self.indices[_FIRST_HOST_FIELD].get(port)
        if index is None:
            return np.inf, np.inf
        return self.free[_FIRST_HOST_FIELD].item(index), self.free[_FIRST_HOST_FIELD + 1].item(index)

    def get_statistical_mbps(self) -> Floats:
        """Return the sum of statistical slices' full rates, by direction (rows) and link (columns)."""
        return -np.array(self.free[_FIRST_STATISTICAL_FIELD:])

    def subtract_load(self, load_mbps: Floats) -> Residual:
        """Return the snapshot with less free bandwidth. `load_mbps` is shaped as in `get_statistical_mbps`."""
        free_mbps = _freeze(np.maximum(np.array(self.free[1:3]) - load_mbps, 0.0))
        return Residual(self.topology, self.indices, [self.free_cpu, *free_mbps, *self.free[3:]])

    def find_shortfall(self, resources: ResourceVector, *, ignore_absent: bool = False) -> str | None:
        """Describe the first of `resources` that does not fit. One that is not in the topology fits only if ignored."""
        for field, amounts in enumerate(resources[:_FIRST_STATISTICAL_FIELD]):
            if not amounts:
                continue
            indices, get_free = self.indices[field], self.free[field].item
            for key, amount in amounts.items():
                if key in indices:
                    if amount > get_free(indices[key]) + TOLERANCE:
                        return _SHORTFALLS[field].format(key, amount)
                elif not ignore_absent and field < _FIRST_HOST_FIELD:
                    return _SHORTFALLS[field].format(key, amount)
        return None

    def find_oversubscribed(self) -> ResourceVector:
        """Return by how much reservations exceed capacity, which happens when a capacity shrinks."""
        excess = []
        for indices, free in zip(self.indices, self.free[:_FIRST_STATISTICAL_FIELD], strict=False):
            keys = list(indices) if (negative := np.flatnonzero(free < -TOLERANCE).tolist()) else []
            excess.append({keys[index]: -free.item(index) for index in negative})
        return ResourceVector(*excess)

    def add_resources(self, resources: ResourceVector, sign: int = 1) -> Residual:
        """Return the snapshot in which `resources` are free as well or, with `sign` -1, reserved as well."""
        arrays = [free.copy() if amounts else free for free, amounts in zip(self.free, resources, strict=True)]
        for indices, free, amounts in zip(self.indices, arrays, resources, strict=True):
            for key in amounts.keys() & indices.keys():
                free[indices[key]] += sign * amounts[key]
        return Residual(self.topology, self.indices, list(map(_freeze, arrays)))


def _freeze(array: Floats) -> Floats:
    array.setflags(write=False)
    return array


class Ledger:
    """Reservations are kept by id, so they outlast the time during which their node or link is down."""

    def __init__(self, topology: Topology) -> None:
        self._reserved: list[dict[Any, int]] = [{} for _ in ResourceVector._fields]
        self.set_topology(topology)

    def set_topology(self, topology: Topology, host_link_mbps: Mapping[Any, float] = {}) -> None:
        """Carry the reservations over to a changed network."""
        self.topology = topology
        tags, host_mbps = np.full(len(topology.link_ids), float(len(VLAN_IDS))), np.array([*host_link_mbps.values()])
        host_indices = dict(zip(host_link_mbps, count()))
        links, mbps, zeros = topology.link_index, topology.bandwidth_mbps, np.zeros_like(tags)
        self._indices = (topology.node_index, links, links, links, host_indices, host_indices, links, links)
        capacities = (topology.cpu, mbps, mbps, tags, host_mbps, host_mbps, zeros, zeros)
        self._capacities: list[list[float]] = [capacity.tolist() for capacity in capacities]
        # Snapshots share these arrays, so a change replaces the array of its field.
        self._free = [
            _freeze(capacity - np.fromiter(map(reserved.get, indices, repeat(0)), np.float64, len(indices)) / _SCALE)
            for capacity, indices, reserved in zip(capacities, self._indices, self._reserved, strict=True)
        ]
        self._residual: Residual | None = None

    def get_residual(self) -> Residual:
        if self._residual is None:
            self._residual = Residual(self.topology, self._indices, self._free.copy())
        return self._residual

    def commit_reservation(self, resources: ResourceVector) -> None:
        """Check `resources` against the current free capacity, and reserve them."""
        if shortfall := self.get_residual().find_shortfall(resources):
            raise InsufficientCapacityError(shortfall)
        self._add_reserved(resources, 1)

    def restore_reservation(self, resources: ResourceVector) -> None:
        """Reserve without a check what was checked before: its nodes and links may be absent now."""
        self._add_reserved(resources, 1)

    def release_reservation(self, resources: ResourceVector) -> None:
        self._add_reserved(resources, -1)

    @property
    def is_empty(self) -> bool:
        return not any(self._reserved)

    def _add_reserved(self, resources: ResourceVector, sign: int) -> None:
        self._residual = None
        for field, amounts in enumerate(resources):
            if not amounts:
                continue
            reserved, indices, capacities = self._reserved[field], self._indices[field], self._capacities[field]
            free = self._free[field].copy() if indices else self._free[field]
            for key, amount in amounts.items():
                total = reserved[key] = reserved.get(key, 0) + sign * int(amount * _SCALE + 0.5)
                if not total:
                    del reserved[key]
                if key in indices:
                    index = indices[key]
                    free[index] = capacities[index] - total / _SCALE
            if indices:
                free.setflags(write=False)
                self._free[field] = free
