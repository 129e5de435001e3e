"""Invariants of an idle `SliceManager`, recomputed from its slices without the code that reserves for them."""

import math
from collections import Counter
from itertools import pairwise

import pytest

from ryu_dcbns.model.embedding import Tree


def compute_loads(slice_):
    """Return the cores by node, and the reserved Mbit/s by (link, sending node)."""
    embedding, loads = slice_.embedding, Counter()
    loads.update({embedding.node_mapping[node_id]: cores for node_id, cores in slice_.spec.functions.items()})
    if slice_.request.availability < 1 and slice_.state != "scheduled":
        return loads
    for index, route in (*enumerate(embedding.link_mapping), *embedding.backups.items()):
        link = slice_.spec.links[index]
        _, send_mbps, receive_mbps = link.members[0]
        if index in embedding.backups and route is not embedding.backups[index]:
            send_mbps = receive_mbps = max(send_mbps, receive_mbps)
        is_tree = isinstance(route, Tree)
        for name, (tail, head) in zip(
            route.links, route.list_edges() if is_tree else pairwise(route.nodes), strict=True
        ):
            sender_count = 1
            if is_tree and not link.has_hub:
                nodes = [embedding.node_mapping[member.node_id] for member in link.members]
                below_count = sum(name in route.find_links(route.nodes[0], node) for node in nodes)
                sender_count = min(below_count, len(nodes) - below_count)
            loads[name, tail] += sender_count * send_mbps
            loads[name, head] += sender_count * receive_mbps
    return loads


def check_capacity(manager, network):
    """The ledger holds exactly the running slices, and no instant of the calendar is overbooked."""
    capacities = {node.id: node.cpu for node in network.nodes}
    for name, edge in zip(network.edge_ids, network.edges, strict=True):
        capacities |= {(name, node): edge.bandwidth_mbps for node in (edge.source, edge.target)}
    windows = [
        (
            each.starts_at if each.state == "scheduled" else -math.inf,
            min(each.expires_at or math.inf, each.held_until or math.inf),
            compute_loads(each),
        )
        for each in manager.table.list_slices()
        if each.embedding
    ]
    for instant in sorted({start for start, _, _ in windows} | {-math.inf}, reverse=True):
        used = sum((loads for start, end, loads in windows if start <= instant < end), Counter())
        assert not {key: amount for key, amount in used.items() if amount > capacities[key] + 1e-6}, instant
    residual = manager.ledger.get_residual()
    topology = residual.topology
    free = dict(zip(topology.node_ids, residual.free_cpu.tolist(), strict=True))
    for index, (name, edge) in enumerate(zip(topology.link_ids, topology.network.edges, strict=True)):
        first, second = sorted((edge.source, edge.target))
        free |= {(name, first): residual.forward_mbps[index], (name, second): residual.reverse_mbps[index]}
    assert free == pytest.approx({key: capacities[key] - used[key] for key in free}, abs=1e-6)


def check_path_constraints(manager):
    slices = {each.id: each for each in manager.table.list_slices() if each.embedding}
    links = {key: {link for route in each.embedding.routes for link in route.links} for key, each in slices.items()}
    for slice_ in slices.values():
        request, embedding = slice_.request, slice_.embedding
        nodes = {*embedding.node_mapping.values(), *(node for route in embedding.routes for node in route.nodes)}
        assert (nodes | links[slice_.id]).isdisjoint(request.avoid or ()), slice_.id
        assert links[slice_.id].isdisjoint(links.get(request.disjoint_from, ())), slice_.id
        for variant in (embedding, *embedding.iterate_failovers()) if request.via else ():
            walk = iter([node for route in variant.link_mapping for node in route.nodes])
            assert all(node in walk for node in request.via), slice_.id


def check_quotas(manager, quotas, wall_time):
    for tenant, quota in quotas.items():
        slices = [each for each in manager.table.list_slices() if each.request.tenant == tenant]
        for instant in {max(each.starts_at, wall_time) for each in slices}:
            requests = [each.request for each in slices if each.starts_at <= instant < (each.expires_at or math.inf)]
            mbps = sum(
                max(rates.bandwidth_mbps, rates.reverse_bandwidth_mbps or 0) * len(request.endpoints or [None])
                for request in requests
                for rates in request.links or [request]
            )
            assert len(requests) <= quota.slices and mbps <= quota.bandwidth_mbps + 1e-6
            assert sum(request.total_cpu for request in requests) <= quota.cpu + 1e-6
