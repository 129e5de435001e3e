"""The exact embedding that reserves the least bandwidth, as a multi-commodity flow program with unsplittable paths."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ryu_dcbns.model.embedding import Embedding, Path
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.model.spec import PathConstraint
from ryu_dcbns.placement.connections import Connection, assemble_embedding, list_connections
from ryu_dcbns.placement.problem import Floats, get_usable_links
from ryu_dcbns.placement.solver import EmbeddingProblem
from ryu_dcbns.placement.solvers.graph_state import get_arcs
from ryu_dcbns.placement.solvers.linear_program import LinearProgram, Term, Variables

# How many solutions that validation rejects are cut off before the solver stops.
_MAX_CUT_COUNT = 20


class MilpResult(NamedTuple):
    embedding: Embedding | None
    # Whether `embedding` is optimal or, if there is none, the request is infeasible.
    is_proven: bool


class MilpSolver:
    """Exact within `time_limit_s`; after that it returns the best embedding found so far."""

    def __init__(self, time_limit_s: float = 10.0) -> None:
        if not time_limit_s > 0:
            raise ValueError(f"time_limit_s should be positive, got {time_limit_s}")
        self.time_limit_s = time_limit_s

    def find_embeddings(self, problem: EmbeddingProblem) -> Iterator[Embedding]:
        if embedding := self.solve(problem).embedding:
            yield embedding

    def solve(self, problem: EmbeddingProblem) -> MilpResult:
        if not all(map(problem.get_allowed_nodes, (*problem.spec.endpoints, *problem.spec.functions))):
            return MilpResult(None, True)
        model = _EmbeddingModel(problem)
        # The program omits one case: a cut that moves two segments of a protected chain to their backups at once.
        for _ in range(_MAX_CUT_COUNT):
            solution, is_proven = model.program.solve(self.time_limit_s)
            embedding = None if solution is None else model.build_embedding(solution)
            if solution is None or embedding is None or not problem.find_violation(embedding):
                return MilpResult(embedding, is_proven)
            if not is_proven:
                break
            model.exclude_solution(solution)
        return MilpResult(None, False)


class _EmbeddingModel:
    """Has a binary variable for each virtual node on each node, and for each connection and backup on each arc."""

    def __init__(self, problem: EmbeddingProblem) -> None:
        self.program, self._spec, self._topology = LinearProgram(), problem.spec, problem.residual.topology
        residual, topology, spec = problem.residual, self._topology, self._spec
        self._arcs, self._arc_range = get_arcs(topology), np.arange(len(topology.arc_link))
        self._node_range = np.arange(len(topology.node_ids))
        self._tails = np.repeat(self._node_range, topology.degree)
        self._is_usable = get_usable_links(residual, problem.demand)[topology.arc_link]
        self._hosts = {
            node_id: self.program.add_variables(np.isin(topology.node_ids, problem.get_allowed_nodes(node_id)))
            for node_id in (*spec.endpoints, *spec.functions)
        }
        for hosts in self._hosts.values():
            self.program.add_constraints(1, [(0, hosts, 1)], 1, 1)
        occupancy: list[Term] = [(self._node_range, self._hosts[node_id], 1) for node_id in spec.functions]
        self.program.add_constraints(len(self._node_range), occupancy, 0, 1)

        self._connections = list_connections(spec)
        # By connection index.
        self._flows = {key: self._add_flow(connection, False) for key, connection in enumerate(self._connections)}
        self._backup_flows = {key: self._add_flow(c, True) for key, c in enumerate(self._connections) if c.protected}
        self._mbps_terms: list[Term] = []
        self._tag_terms: list[Term] = []
        if spec.is_multipoint:
            self._add_routes([self._add_tree(flows) for flows in (self._flows, self._backup_flows) if flows])
        for key, connection in enumerate(() if spec.is_multipoint else self._connections):
            routes = [flows[key] for flows in (self._flows, self._backup_flows) if key in flows]
            self._add_routes(routes)
            for flow, is_backup in zip(routes, (False, True), strict=False):
                self._add_load(flow, *connection.get_rates(is_backup))
        free_mbps = np.array((residual.forward_mbps, residual.reverse_mbps))[self._arcs["direction"], topology.arc_link]
        self.program.add_constraints(len(free_mbps), self._mbps_terms, 0, np.maximum(free_mbps, 0))
        self.program.add_constraints(len(topology.link_ids), self._tag_terms, 0, np.maximum(residual.free_tags, 0))
        for constraint in spec.path_constraints:
            for arc_variables in self._iterate_bounded_paths(constraint):
                self._add_bounds(constraint, arc_variables)

    def build_embedding(self, solution: Floats) -> Embedding:
        hosts = {node_id: int(solution[variables].argmax()) for node_id, variables in self._hosts.items()}

        def trace_path(key: int, flow: Variables) -> Path:
            connection = self._connections[key]
            return self._trace_path(solution[flow] > 0.5, hosts[connection.source], hosts[connection.target])

        node_mapping = {node_id: self._topology.node_ids[host] for node_id, host in hosts.items()}
        paths = [trace_path(*item) for item in self._flows.items()]
        backups = {key: trace_path(key, flow) for key, flow in self._backup_flows.items()}
        return assemble_embedding(self._spec, node_mapping, paths, backups)

    def exclude_solution(self, solution: Floats) -> None:
        variables = np.concatenate([*self._hosts.values(), *self._flows.values(), *self._backup_flows.values()])
        chosen = variables[solution[variables] > 0.5]
        self.program.add_constraints(1, [(0, chosen, 1)], 0, len(chosen) - 1)

    def _add_flow(self, connection: Connection, is_backup: bool) -> Variables:
        """Add one unit of flow from the source's node to the target's."""
        mean_mbps = sum(connection.get_rates(is_backup)) / 2
        flow = self.program.add_variables(self._is_usable, 0.0 if self._spec.is_multipoint else mean_mbps)
        source, target = self._hosts[connection.source], self._hosts[connection.target]
        leaving: list[Term] = [(self._tails, flow, 1), (self._node_range, source, -1)]
        entering: list[Term] = [(self._topology.arc_node, flow, -1), (self._node_range, target, 1)]
        self.program.add_constraints(len(source), leaving + entering, 0, 0)
        if connection.source in self._spec.functions and connection.target in self._spec.functions:
            # Two functions never share a node. Stating that the flow leaves its source tightens the relaxation.
            self.program.add_constraints(len(source), leaving, 0, np.inf)
        return flow

    def _add_tree(self, flows: dict[int, Variables]) -> Variables:
        """Confine `flows` to a tree, reserve its hose-model load, and return the variables of its arcs."""
        program, rows, link = self.program, self._arc_range, self._spec.links[0]
        mbps, member_count = link.members[0].send_mbps, len(link.members)
        tree = program.add_variables(self._is_usable)
        root = self._hosts[link.members[0].node_id]
        program.add_constraints(len(root), [(self._topology.arc_node, tree, 1), (self._node_range, root, 1)], 0, 1)
        for flow in flows.values():
            program.add_constraints(len(rows), [(rows, tree, 1), (rows, flow, -1)], 0, 1)
        # In members' rates: 1 with a hub, else the member count on the smaller side of the arc.
        load = program.add_variables(member_count * self._is_usable, mbps)
        program.add_constraints(len(rows), [(rows, load, 1), (rows, tree, -1)], 0, np.inf)
        if not link.has_hub:
            is_root_side_smaller = program.add_variables(self._is_usable)
            for sign in (-1, 1):
                terms: list[Term] = [(rows, load, 1), (rows, is_root_side_smaller, -sign * member_count)]
                program.add_constraints(len(rows), terms + [(rows, flow, sign) for flow in flows.values()], 0, np.inf)
        self._add_load(load, mbps, mbps)
        return tree

    def _add_load(self, variables: Variables, along_mbps: float, against_mbps: float) -> None:
        self._mbps_terms += [
            (self._arc_range, variables, along_mbps),
            (self._arcs["opposite"], variables, against_mbps),
        ]

    def _add_routes(self, routes: list[Variables]) -> None:
        """Count the tags of a primary route and its backup, if it has one, and keep the two link-disjoint."""
        links = self._topology.arc_link
        self._tag_terms += [(links, route, len(routes) - position) for position, route in enumerate(routes)]
        self.program.add_constraints(len(self._topology.link_ids), [(links, route, 1) for route in routes], 0, 1)

    def _iterate_bounded_paths(self, constraint: PathConstraint) -> Iterator[list[Variables]]:
        """Yield the arc variables of each path that `constraint` bounds, before and after a failover."""
        if not self._spec.is_multipoint:
            for failed in (None, *[key for key in constraint.link_indices if key in self._backup_flows]):
                yield [(self._backup_flows if key == failed else self._flows)[key] for key in constraint.link_indices]
            return
        rows = self._arc_range
        for flows in (self._flows, self._backup_flows):
            yield from ([flow] for flow in flows.values())
            for one, other in combinations(() if self._spec.links[0].has_hub else flows.values(), 2):
                # Two members' path consists of the arcs that carry exactly one of their flows.
                path = self.program.add_variables(self._is_usable, is_integer=False)
                for sign in (1, -1):
                    terms: list[Term] = [(rows, path, 1), (rows, one, sign), (rows, other, -sign)]
                    self.program.add_constraints(len(rows), terms, 0, np.inf)
                yield [path]

    def _add_bounds(self, constraint: PathConstraint, arc_variables: list[Variables]) -> None:
        max_links = MAX_ROUTE_LINKS if constraint.max_links is None else constraint.max_links
        self.program.add_constraints(1, [(0, variables, 1) for variables in arc_variables], 0, max_links)
        if constraint.max_rtt_ms is not None:
            rtt_ms = 2 * self._topology.delay_ms[self._topology.arc_link]
            terms: list[Term] = [(0, variables, rtt_ms) for variables in arc_variables]
            self.program.add_constraints(1, terms, 0, constraint.max_rtt_ms)

    def _trace_path(self, is_used: np.ndarray, source: int, target: int) -> Path:
        """Search the used arcs breadth first, since a solution that is not optimal may contain cycles."""
        topology = self._topology
        paths = {source: Path((topology.node_ids[source],), ())}
        queue = [source]
        for tail in queue:
            for arc in np.flatnonzero(is_used & (self._tails == tail)).tolist():
                if (head := topology.arc_node.item(arc)) not in paths:
                    link_id = topology.link_ids[topology.arc_link[arc]]
                    paths[head] = Path((*paths[tail].nodes, topology.node_ids[head]), (*paths[tail].links, link_id))
                    queue.append(head)
        return paths[target]
