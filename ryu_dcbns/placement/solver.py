"""The public interface for virtual network embedding algorithms."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import Embedding, Path, Tree
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.network import TIERS
from ryu_dcbns.placement.connections import assemble_embedding, list_connections
from ryu_dcbns.placement.link_mapping import LinkMapper
from ryu_dcbns.placement.problem import SLACK, get_usable_links
from ryu_dcbns.placement.validation import find_constraint_violation

if TYPE_CHECKING:
    import networkx

__all__ = ["Embedding", "EmbeddingProblem", "Path", "Solver", "Tree"]


@runtime_checkable
class Solver(Protocol):
    def find_embeddings(self, problem: EmbeddingProblem) -> Iterable[Embedding]:
        """Yield embeddings of `problem.request`, best first. Yielding none rejects the request."""


class EmbeddingProblem:
    """One request on a snapshot of the network. Its graphs are built on first use, and the solver may modify them."""

    def __init__(self, residual: Residual, demand: Demand) -> None:
        self.residual, self.demand, self.spec = residual, demand, demand.spec

    @cached_property
    def substrate(self) -> networkx.Graph:
        """The nodes and the links that the slice may use.

        Nodes have `cpu`, `free_cpu` and `tier`. Edges have `id`, `bandwidth_mbps`, `delay_ms`, `free_mbps` (in both
        directions at once) and `free_mbps_from` (by sending node). Between parallel links, an edge describes the one
        with the most free bandwidth; its `links` lists the same attributes for each.
        """
        import networkx

        residual, topology, graph = self.residual, self.residual.topology, networkx.Graph()
        columns = topology.node_ids, topology.cpu.tolist(), residual.free_cpu.tolist(), topology.tier.tolist()
        graph.add_nodes_from(
            (node, {"cpu": cpu, "free_cpu": free_cpu, "tier": TIERS[tier]})
            for node, cpu, free_cpu, tier in zip(*columns, strict=True)
        )
        links_by_ends: dict[tuple[str, str], list[dict]] = {}
        for index in get_usable_links(residual, self.demand).nonzero()[0].tolist():
            first, second = sorted(topology.node_ids[node] for node in topology.link_ends[index].tolist())
            link = {
                "id": topology.link_ids[index],
                "bandwidth_mbps": topology.bandwidth_mbps.item(index),
                "delay_ms": topology.delay_ms.item(index),
                "free_mbps": residual.free_mbps.item(index),
                "free_mbps_from": {first: residual.forward_mbps.item(index), second: residual.reverse_mbps.item(index)},
            }
            links_by_ends.setdefault((first, second), []).append(link)
        graph.add_edges_from(
            (*ends, max(links, key=lambda link: link["free_mbps"]) | {"links": links})
            for ends, links in links_by_ends.items()
        )
        return graph

    @cached_property
    def request(self) -> networkx.MultiGraph:
        """The virtual network, whose edge keys count from 0.

        Nodes have `cpu` and `endpoint`: the substrate node of an endpoint, or `None` for a function. Edges have the
        fields of `Connection`. A chain is a path graph, and a multipoint slice is a star around its first endpoint.
        The graph has `kind`, `type`, `lifetime_s` and, for the whole of a chain, `max_rtt_ms` and `max_links`.
        """
        import networkx

        request = self.demand.request
        kind = "chain" if request.is_chain else "graph" if request.nodes else request.connectivity or "any-to-any"
        graph = networkx.MultiGraph(kind=kind, type=request.type, lifetime_s=request.lifetime_s)
        graph.graph |= {"max_rtt_ms": request.max_rtt_ms, "max_links": request.max_links}
        graph.add_nodes_from((key, {"cpu": 0.0, "endpoint": node}) for key, node in self.demand.endpoint_nodes.items())
        graph.add_nodes_from((key, {"cpu": cpu, "endpoint": None}) for key, cpu in self.spec.functions.items())
        for key, connection in enumerate(list_connections(self.spec)):
            graph.add_edge(connection.source, connection.target, key, **connection._asdict())
        return graph

    def get_allowed_nodes(self, virtual_node: str) -> list[str]:
        """Return an endpoint's own node, or the nodes that have a function's CPU free.

        The last function of a chain with no destination is also restricted to the nodes at which the chain may end.
        """
        demand, topology = self.demand, self.residual.topology
        if virtual_node in self.spec.endpoints:
            return [node for node in (demand.endpoint_nodes[virtual_node],) if node in topology.node_index]
        is_allowed = self.residual.free_cpu >= self.spec.functions[virtual_node] - SLACK
        if demand.allowed_nodes and virtual_node in demand.allowed_nodes:
            is_allowed &= demand.allowed_nodes[virtual_node]
        is_chain_end = demand.request.is_chain and not demand.destination
        if is_chain_end and demand.end_nodes is not None and virtual_node == next(reversed(self.spec.functions)):
            is_allowed &= demand.end_nodes
        return [topology.node_ids[index] for index in is_allowed.nonzero()[0].tolist()]

    def build_embedding(
        self,
        node_mapping: Mapping[str, str],
        paths: Sequence[Sequence[str]] | Mapping[int, Sequence[str]],
        backups: Mapping[int, Sequence[str]] = {},
    ) -> Embedding:
        """Build an embedding from lists of substrate nodes, in either direction, by the key of each request edge.

        `node_mapping` may omit the endpoints. Of parallel links, each path takes the fastest that it fits on.
        """
        mapper = LinkMapper(self.residual, self.demand, {**self.demand.endpoint_nodes, **node_mapping})
        if len(paths) != len(mapper.connections):
            raise ValueError(f"the request has {len(mapper.connections)} edges, but paths has {len(paths)} items")
        primary_paths = [mapper.reserve_path(key, paths[key]) for key in range(len(paths))]
        backup_paths = {key: mapper.reserve_path(key, nodes, is_backup=True) for key, nodes in backups.items()}
        return assemble_embedding(self.spec, mapper.node_mapping, primary_paths, backup_paths)

    def map_links(self, node_mapping: Mapping[str, str], path_count: int = 10) -> Embedding | None:
        """Complete `node_mapping` to a valid embedding, backups included, or return `None`.

        Each edge, widest first, takes the first of its `path_count` shortest paths with enough free bandwidth that is
        within its bounds. `node_mapping` may omit the endpoints.
        """
        mapper = LinkMapper(self.residual, self.demand, {**self.demand.endpoint_nodes, **node_mapping})
        embedding = mapper.map_links(self.substrate, path_count)
        return None if embedding is None or self.find_violation(embedding) else embedding

    def find_violation(self, embedding: Embedding) -> str | None:
        """Describe the first constraint that `embedding` breaks, as the engine would."""
        return find_constraint_violation(self.residual, self.demand, embedding)
