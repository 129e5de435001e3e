"""Algorithms 1 and 2 applied to a graph: functions go to the most viable nodes, and links follow Edmonds–Karp paths."""

import numpy as np

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import Embedding, Path
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.placement.connections import Connection, assemble_embedding, list_connections
from ryu_dcbns.placement.edmonds_karp import find_widest_path
from ryu_dcbns.placement.problem import DELAY_SLACK_MS, SLACK, Floats, Problem, build_problem
from ryu_dcbns.placement.routes import build_path
from ryu_dcbns.placement.shortest_paths import compute_distances
from ryu_dcbns.placement.validation import find_constraint_violation
from ryu_dcbns.placement.viability import Centrality, compute_viability

# For each function, how many of the most viable nodes in range are tried.
_MAX_HOST_TRIALS = 16
_AUGMENTING_PATH_COUNT = 64


def find_viable_embeddings(
    residual: Residual,
    demand: Demand,
    centrality: Centrality,
    *,
    count: int,
    max_path_links: int,
    favour_central: bool = False,
) -> list[Embedding]:
    """Return an embedding for each of the `count` most viable nodes of the first function, where there is one.

    Each later function goes to the most viable node from which its placed peers can be reached. No path has more than
    `max_path_links` links (Equation 6).
    """
    problem, node_index = build_problem(residual, demand), residual.topology.node_index
    if problem is None or not all(node in node_index for node in demand.endpoint_nodes.values()):
        return []
    ranking = np.argsort(-compute_viability(problem, centrality.betweenness, favour_central), kind="stable")
    order, first_hosts, embeddings = _order_functions(demand), set[int](), []
    for _ in range(count if order else 1):
        builder = _EmbeddingBuilder(residual, demand, problem, max_path_links)
        if not builder.route_connections({}):
            break
        for function in order:
            if not builder.place_function(function, ranking, first_hosts if function == order[0] else set()):
                break
        else:
            if not find_constraint_violation(residual, demand, embedding := builder.build_embedding()):
                embeddings.append(embedding)
    return embeddings


def _order_functions(demand: Demand) -> list[str]:
    """Order the functions so that each has the highest rate to the nodes before it, then the most CPU."""
    spec = demand.spec
    connections, order = list_connections(spec), []
    rates, node_ids = dict.fromkeys(spec.functions, 0.0), set(spec.endpoints)
    while rates:
        for connection in connections:
            for one, other in ((connection.source, connection.target), (connection.target, connection.source)):
                if one in node_ids and other in rates:
                    rates[other] += connection.bandwidth_mbps
        order.append(max(rates, key=lambda function: (rates[function], spec.functions[function])))
        node_ids = {order[-1]}
        del rates[order[-1]]
    return order


class _EmbeddingBuilder:
    """Reserves the larger of a connection's two rates in both directions, as the paper's links are symmetric."""

    def __init__(self, residual: Residual, demand: Demand, problem: Problem, max_path_links: int) -> None:
        self._topology, self._spec, self._problem = residual.topology, demand.spec, problem
        self._connections, self._max_path_links = list_connections(self._spec), min(max_path_links, MAX_ROUTE_LINKS)
        self._allowed_nodes = demand.allowed_nodes or {}
        self._hosts = {node_id: self._topology.node_index[node] for node_id, node in demand.endpoint_nodes.items()}
        # The link indices of each routed connection and backup, by connection index and whether it is the backup.
        self._paths: dict[tuple[int, bool], list[int]] = {}

    def place_function(self, function: str, ranking: np.ndarray, tried_hosts: set[int]) -> bool:
        """Place `function` on the first node of `ranking` that is not in `tried_hosts` and works; add those tried."""
        is_allowed = self._problem.free_cpu >= self._spec.functions[function] - SLACK
        if function in self._allowed_nodes:
            is_allowed &= self._allowed_nodes[function]
        is_allowed[[*tried_hosts, *[host for key, host in self._hosts.items() if key in self._spec.functions]]] = False
        for connection in self._connections:
            peer = {connection.source: connection.target, connection.target: connection.source}.get(function)
            if peer in self._hosts:
                problem = self._build_problem(connection, self._problem.free_mbps)
                is_allowed &= (
                    compute_distances(problem, np.ones(len(problem.delay_ms)), self._hosts[peer]) <= problem.max_links
                )
                if connection.max_rtt_ms is not None:
                    is_allowed &= (
                        compute_distances(problem, problem.delay_ms, self._hosts[peer]) <= problem.max_delay_ms
                    )
        for host in ranking[is_allowed[ranking]][:_MAX_HOST_TRIALS].tolist():
            tried_hosts.add(host)
            if self.route_connections({function: host}):
                return True
        return False

    def route_connections(self, new_hosts: dict[str, int]) -> bool:
        """Add `new_hosts` and route every connection whose ends are now placed; or change nothing and return false."""
        hosts, paths, free_mbps = self._hosts | new_hosts, dict(self._paths), self._problem.free_mbps.copy()
        for is_backup in (False, True):
            for key, connection in enumerate(self._connections):
                is_ready = connection.source in hosts and connection.target in hosts
                if not is_ready or (key, is_backup) in paths or (is_backup and not connection.protected):
                    continue
                problem = self._build_problem(connection, free_mbps)
                if is_backup:
                    keys = range(len(self._connections)) if self._spec.is_multipoint else (key,)
                    problem = problem.exclude_links(link for primary in keys for link in paths[primary, False])
                ends = hosts[connection.source], hosts[connection.target]
                if (links := find_widest_path(problem, *ends, _AUGMENTING_PATH_COUNT)) is None:
                    return False
                paths[key, is_backup] = links
                # The paths of a multipoint link share the reservation of their tree.
                if not self._spec.is_multipoint:
                    free_mbps[links] -= problem.bandwidth
        self._hosts, self._paths, self._problem = hosts, paths, self._problem._replace(free_mbps=free_mbps)
        return True

    def build_embedding(self) -> Embedding:
        paths: dict[int, Path] = {}
        backups: dict[int, Path] = {}
        for (key, is_backup), links in sorted(self._paths.items()):
            source = self._hosts[self._connections[key].source]
            (backups if is_backup else paths)[key] = build_path(self._topology, source, links)
        node_mapping = {node_id: self._topology.node_ids[host] for node_id, host in self._hosts.items()}
        return assemble_embedding(self._spec, node_mapping, list(paths.values()), backups)

    def _build_problem(self, connection: Connection, free_mbps: Floats) -> Problem:
        max_rtt_ms, max_links = connection.max_rtt_ms, connection.max_links
        return self._problem._replace(
            free_mbps=free_mbps,
            bandwidth=float(max(connection.bandwidth_mbps, connection.reverse_bandwidth_mbps)),
            max_delay_ms=np.inf if max_rtt_ms is None else max_rtt_ms / 2 + DELAY_SLACK_MS,
            max_links=self._max_path_links if max_links is None else min(max_links, self._max_path_links),
        )
