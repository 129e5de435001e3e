"""Lists the nodes and links that are in the network file or were discovered earlier, and are not up."""

from collections.abc import Iterable, Mapping

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.network import Edge, Node

type LinkPorts = tuple[SwitchPort, SwitchPort]


class DownElements:
    def __init__(self, configured_nodes: Iterable[Node], configured_edges: Iterable[Edge]) -> None:
        self._nodes = {node.id: node for node in configured_nodes}
        self._edges = {str(edge.id): edge for edge in configured_edges}
        self._configured_node_ids, self._configured_edge_ids = set(self._nodes), set(self._edges)
        self._link_ports: dict[str, LinkPorts] = {}

    def find_down_nodes(self, up_nodes: Iterable[Node]) -> tuple[Node, ...]:
        """A discovered node is forgotten if its switch is up under another id."""
        up_by_id = {node.id: node for node in up_nodes}
        up_dpids = {node.dpid for node in up_by_id.values()}
        self._nodes = {
            node_id: node
            for node_id, node in self._nodes.items()
            if node_id in self._configured_node_ids or node.dpid not in up_dpids
        } | up_by_id
        return tuple(node for node_id, node in sorted(self._nodes.items()) if node_id not in up_by_id)

    def find_down_edges(
        self, up_edges: Iterable[Edge], up_link_ports: Mapping[str, LinkPorts], discovered_ends: Iterable[LinkPorts]
    ) -> tuple[Edge, ...]:
        """Call after `find_down_nodes`. A discovered link is forgotten once one of its ports has another peer."""
        down_ends = set(discovered_ends).difference((min(ends), max(ends)) for ends in up_link_ports.values())
        self._link_ports = {
            edge_id: ends for edge_id, ends in self._link_ports.items() if (min(ends), max(ends)) in down_ends
        } | dict(up_link_ports)
        self._edges = {
            edge_id: edge
            for edge_id, edge in self._edges.items()
            if (edge_id in self._configured_edge_ids or edge_id in self._link_ports)
            and edge.source in self._nodes
            and edge.target in self._nodes
        } | {str(edge.id): edge for edge in up_edges}
        return tuple(edge for edge_id, edge in sorted(self._edges.items()) if edge_id not in up_link_ports)
