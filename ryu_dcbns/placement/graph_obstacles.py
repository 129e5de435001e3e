"""Necessary conditions for embedding a graph or multipoint request, each of which is checked without a search."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.model.decision import Demand, Rejection
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.placement.chain_diagnosis import (
    MAX_NAMED_COUNT,
    describe_free_mbps,
    find_absent_endpoint,
    find_cpu_shortage,
)
from ryu_dcbns.placement.problem import SLACK, Problem, build_problem
from ryu_dcbns.placement.shortest_paths import compute_distances


def find_graph_obstacle(residual: Residual, demand: Demand) -> Rejection | None:
    """Return what rules out every embedding, if one virtual node alone shows it."""
    topology, spec = residual.topology, demand.spec
    endpoint_nodes = list(demand.endpoint_nodes.values())
    problem = build_problem(residual, demand)
    if (rejection := find_absent_endpoint(topology, endpoint_nodes)) or problem is None:
        return rejection
    problem = problem._replace(bandwidth=0.0, cpu=np.array([*spec.functions.values()]))
    is_connected = np.ones(len(topology.node_ids), np.bool_)
    if endpoint_nodes:
        is_connected = np.isfinite(compute_distances(problem, problem.delay_ms, topology.node_index[endpoint_nodes[0]]))
    for node in endpoint_nodes:
        if not is_connected[topology.node_index[node]]:
            reason = f"no usable links connect {endpoint_nodes[0]} to {node}"
            return Rejection(reason=reason, constraint="route", nodes=[endpoint_nodes[0], node])
    shortage = find_cpu_shortage(residual, problem, is_connected, list(spec.functions))
    shortage = shortage or _find_allowed_node_shortage(residual, demand, is_connected)
    return shortage or _find_bandwidth_shortage(residual, demand, problem)


def _find_allowed_node_shortage(
    residual: Residual, demand: Demand, is_connected: NDArray[np.bool_]
) -> Rejection | None:
    for function, is_allowed in (demand.allowed_nodes or {}).items():
        nodes, cores = np.flatnonzero(is_allowed & is_connected), demand.spec.functions[function]
        if not (residual.free_cpu[nodes] >= cores - SLACK).any():
            names = [residual.topology.node_ids[node] for node in nodes[:MAX_NAMED_COUNT]]
            reason = f"no node within reach that can host function {function}"
            reason = f"{reason} has {cores:g} cores free" if names else f"there is {reason}"
            return Rejection(reason=reason, constraint="cpu" if names else "nodes", nodes=names)
    return None


def _find_bandwidth_shortage(residual: Residual, demand: Demand, problem: Problem) -> Rejection | None:
    """Compare each virtual node's rate, to the peers that cannot share its node, with what a node's links have free.

    Both are the mean of the two directions.
    """
    topology, spec, endpoint_nodes = residual.topology, demand.spec, demand.endpoint_nodes
    link_mbps = np.where(problem.free_mbps >= 0, (residual.forward_mbps + residual.reverse_mbps) / 2, 0)
    node_mbps = np.bincount(topology.link_ends.ravel(), np.repeat(link_mbps, 2), len(topology.node_ids))

    def can_share_node(one: str, other: str) -> bool:
        pinned = [endpoint_nodes[node_id] for node_id in (one, other) if node_id in endpoint_nodes]
        if len(pinned) != 1:
            return bool(pinned) and pinned[0] == pinned[1]
        cpu = spec.functions[other if one in endpoint_nodes else one]
        return bool(residual.free_cpu[topology.node_index[pinned[0]]] >= cpu - SLACK)

    required_mbps: defaultdict[str, float] = defaultdict(float)
    for link in spec.links:
        for position, (node_id, send_mbps, receive_mbps) in enumerate(link.members):
            peers = link.members[:1] if link.has_hub and position else link.members
            if not all(can_share_node(node_id, peer.node_id) for peer in peers if peer.node_id != node_id):
                required_mbps[node_id] += (send_mbps + receive_mbps) / 2
    for node_id, mbps in required_mbps.items():
        if node_id in endpoint_nodes:
            node, subject = topology.node_index[endpoint_nodes[node_id]], f"endpoint {node_id}"
        else:
            has_cpu = residual.free_cpu >= spec.functions[node_id] - SLACK
            node, subject = int(np.where(has_cpu, node_mbps, -1).argmax()), f"function {node_id}"
        if mbps > node_mbps[node] + SLACK:
            indices = topology.arc_link[topology.arc_start[node] : topology.arc_start[node + 1]].tolist()
            links = [
                topology.link_ids[link] for link in sorted(indices, key=link_mbps.item, reverse=True)[:MAX_NAMED_COUNT]
            ]
            where = "its node" if node_id in endpoint_nodes else "the best connected node with its CPU"
            reason = (
                f"{subject} needs {mbps:g} Mbit/s, but the links of {where}, {topology.node_ids[node]}, "
                f"have {node_mbps[node]:g} free"
            ) + (f": {describe_free_mbps(residual, links)}" if links else "")
            return Rejection(reason=reason, constraint="bandwidth_mbps", links=links, nodes=[topology.node_ids[node]])
    return None
