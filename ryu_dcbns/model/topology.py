"""A network as arrays, for the placement searches."""

from collections.abc import Sequence
from itertools import chain, count
from operator import attrgetter

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ryu_dcbns.model.network import ASSUMED_BANDWIDTH_MBPS, ASSUMED_CPU, ASSUMED_DELAY_MS, TIERS, Network
from ryu_dcbns.model.tiers import infer_tiers


class Topology:
    """Immutable: a failure or a new link creates a new instance.

    Nodes and links are numbered in the network's order. The neighbors of node `n` are
    `arc_node[arc_start[n]:arc_start[n + 1]]`, reached over the links in the same span of `arc_link`.
    """

    def __init__(self, network: Network) -> None:
        self.network = network
        self.node_ids = [node.id for node in network.nodes]
        self.link_ids = network.edge_ids
        self.node_index = dict(zip(self.node_ids, count()))
        self.link_index = dict(zip(self.link_ids, count()))

        # Built column by column for speed, since this runs between a failure and the first reroute.
        tiers = infer_tiers(network)
        nodes, edges = network.nodes, network.edges
        self.tier = np.array([TIERS.index(tiers[name]) for name in self.node_ids], dtype=np.int32)
        self.cpu = _build_column(nodes, "cpu", np.array([ASSUMED_CPU[tier] for tier in TIERS])[self.tier])
        self.bandwidth_mbps = _build_column(edges, "bandwidth_mbps", ASSUMED_BANDWIDTH_MBPS)
        self.delay_ms = _build_column(edges, "delay_ms", ASSUMED_DELAY_MS)
        # The ids of each link's source and target. `link_ends` has their indices.
        self.link_nodes: list[tuple[str, str]] = list(map(attrgetter("source", "target"), edges))
        ends = chain.from_iterable(self.link_nodes)
        self.link_ends = np.fromiter(map(self.node_index.__getitem__, ends), np.int32, 2 * len(edges)).reshape(-1, 2)

        tails = self.link_ends.ravel()
        # NumPy sorts in linear time only up to 16 bits.
        order = np.argsort(tails.astype(np.min_scalar_type(len(nodes))), kind="stable")
        self.degree = np.bincount(tails, minlength=len(self.node_ids)).astype(np.int32)
        self.arc_start = np.concatenate(([0], np.cumsum(self.degree))).astype(np.int32)
        self.arc_node = self.link_ends[:, ::-1].ravel()[order]
        self.arc_link = (order // 2).astype(np.int32)


def _build_column(items: Sequence[object], field: str, default: ArrayLike) -> NDArray[np.float64]:
    values = np.array(list(map(attrgetter(field), items)), dtype=np.float64)
    return np.where(np.isnan(values), default, values)
