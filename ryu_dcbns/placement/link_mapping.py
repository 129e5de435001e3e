"""Turns lists of substrate nodes into paths, and finds them by k shortest paths, for a fixed node mapping."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import RTT_TOLERANCE_MS, Embedding, Path, compute_rtt_ms
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.placement.connections import assemble_embedding, list_connections
from ryu_dcbns.placement.problem import SLACK, get_usable_links

if TYPE_CHECKING:
    import networkx


class LinkMapper:
    """Keeps count of the bandwidth that one embedding's paths have taken. A `key` is the index of a connection."""

    def __init__(self, residual: Residual, demand: Demand, node_mapping: Mapping[str, str]) -> None:
        self.spec, self.node_mapping = demand.spec, node_mapping
        self.connections = list_connections(self.spec)
        if unmapped := [node_id for node_id in self.spec.functions if node_id not in node_mapping]:
            raise ValueError(f"node_mapping lacks virtual node {unmapped[0]}")
        self._residual, self._is_usable = residual, get_usable_links(residual, demand)
        # By link index and whether the direction is forward.
        self._reserved_mbps: defaultdict[tuple[int, bool], float] = defaultdict(float)
        # By virtual link index.
        self._primary_links: list[set[int]] = [set() for _ in self.spec.links]

    def reserve_path(self, key: int, nodes: Sequence[str], *, is_backup: bool = False) -> Path:
        """Return the path through `nodes`, from the connection's source. Validation reports it if it does not fit."""
        connection = self.connections[key]
        nodes = tuple(nodes)
        if nodes and nodes[0] != self.node_mapping[connection.source]:
            nodes = nodes[::-1]
        links = []
        for tail, head in pairwise(nodes):
            if not (parallel_links := self._get_links(tail, head)):
                name = f"{connection.source}-{connection.target}"
                raise ValueError(f"the path of {name} goes from {tail!r} to {head!r}, but no link joins them")
            link = next((i for i in parallel_links if self._fits(key, i, tail < head, is_backup)), parallel_links[0])
            links.append(link)
            # The paths of a multipoint link share the reservation of their tree.
            if not self.spec.is_multipoint:
                along_mbps, against_mbps = connection.get_rates(is_backup)
                self._reserved_mbps[link, tail < head] += along_mbps
                self._reserved_mbps[link, tail > head] += against_mbps
        if not is_backup:
            self._primary_links[connection.link_index].update(links)
        return Path(nodes, tuple(self._residual.topology.link_ids[link] for link in links))

    def map_links(self, substrate: networkx.Graph, path_count: int) -> Embedding | None:
        keys = sorted(range(len(self.connections)), key=lambda key: -self.connections[key].bandwidth_mbps)
        paths: dict[int, Path] = {}
        backups: dict[int, Path] = {}
        for found, is_backup in ((paths, False), (backups, True)):
            for key in keys:
                if not is_backup or self.connections[key].protected:
                    if (nodes := self._find_path(substrate, key, path_count, is_backup)) is None:
                        return None
                    found[key] = self.reserve_path(key, nodes, is_backup=is_backup)
        return assemble_embedding(self.spec, self.node_mapping, [paths[key] for key in sorted(paths)], backups)

    def _find_path(self, substrate: networkx.Graph, key: int, path_count: int, is_backup: bool) -> list[str] | None:
        import networkx

        connection, topology = self.connections[key], self._residual.topology

        def find_link(tail: str, head: str, links: Iterable[int]) -> int | None:
            return next((link for link in links if self._fits(key, link, tail < head, is_backup)), None)

        def get_weight(tail: str, head: str, attributes: dict) -> int | None:
            links = (topology.link_index[link["id"]] for link in attributes["links"])
            return None if find_link(tail, head, links) is None else 1

        ends = self.node_mapping[connection.source], self.node_mapping[connection.target]
        try:
            for nodes in islice(networkx.shortest_simple_paths(substrate, *ends, get_weight), path_count):
                if connection.max_links is not None and len(nodes) - 1 > connection.max_links:
                    break
                links = [find_link(*hop, self._get_links(*hop)) for hop in pairwise(nodes)]
                link_ids = [topology.link_ids[link] for link in links if link is not None]
                bound = connection.max_rtt_ms
                if bound is None or compute_rtt_ms(topology, link_ids) <= bound + RTT_TOLERANCE_MS:
                    return nodes
        except networkx.NetworkXNoPath, networkx.NodeNotFound:
            pass
        return None

    def _get_links(self, tail: str, head: str) -> list[int]:
        """Return the indices of the links between two nodes, fastest first."""
        topology = self._residual.topology
        if tail not in topology.node_index or head not in topology.node_index:
            return []
        arcs = slice(*topology.arc_start[topology.node_index[tail] :][:2])
        links = topology.arc_link[arcs][topology.arc_node[arcs] == topology.node_index[head]]
        return sorted(links.tolist(), key=topology.delay_ms.item)

    def _fits(self, key: int, link: int, is_forward: bool, is_backup: bool) -> bool:
        connection, residual = self.connections[key], self._residual
        if not self._is_usable[link] or (is_backup and link in self._primary_links[connection.link_index]):
            return False
        rates = connection.get_rates(is_backup)
        forward_mbps, reverse_mbps = rates if is_forward else rates[::-1]
        return (
            forward_mbps + self._reserved_mbps[link, True] <= residual.forward_mbps.item(link) + SLACK
            and reverse_mbps + self._reserved_mbps[link, False] <= residual.reverse_mbps.item(link) + SLACK
        )
