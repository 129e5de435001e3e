"""The check on a chain's placement. It shares nothing with the searches; the ledger checks capacity."""

from collections.abc import Iterator

from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.embedding import RTT_TOLERANCE_MS, compute_rtt_ms
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import MAX_ROUTE_LINKS
from ryu_dcbns.model.topology import Topology


def find_placement_violation(residual: Residual, demand: Demand, placement: Placement) -> str | None:
    """Describe the first constraint of `demand` that `placement` breaks, if there is one."""
    topology, request = residual.topology, demand.request
    route, function_nodes = placement.route, placement.function_nodes
    for nodes, path_links in ((route, placement.route_links), *placement.backup):
        if not _is_walk(topology, nodes, path_links):
            return "the route does not follow the network's links"
    if len(set(function_nodes)) != len(function_nodes) or len(function_nodes) != len(request.cpu):
        return "each function needs a node of its own"
    walk = iter(route)
    for node in function_nodes:
        if node not in walk:
            return "the route does not pass the functions in order"
    if (route[0], route[-1]) != (demand.source or function_nodes[0], demand.destination or function_nodes[-1]):
        return "the route does not join the endpoints"
    is_end_allowed = None if demand.destination else demand.end_nodes
    if is_end_allowed is not None and not is_end_allowed[topology.node_index[route[-1]]]:
        return f"the slice cannot end at node {route[-1]}"
    if demand.avoid_links and not demand.avoid_links.isdisjoint(placement.all_links):
        return "the route crosses a link that it must avoid"
    if (request.protected or placement.backup) and not _is_protected(placement):
        return "a segment of the route has no link-disjoint backup"
    for links in iterate_failover_routes(placement) if placement.backup else (placement.route_links,):
        if len(links) > MAX_ROUTE_LINKS or (request.max_links is not None and len(links) > request.max_links):
            return f"a route of {len(links)} links is too long"
        if request.max_rtt_ms is not None and compute_rtt_ms(topology, links) > request.max_rtt_ms + RTT_TOLERANCE_MS:
            return f"a round trip of {compute_rtt_ms(topology, links):g} ms is over the bound"
    return None


def iterate_failover_routes(placement: Placement) -> Iterator[tuple[str, ...]]:
    """Yield the route's links, and what they become when any one of them is cut."""
    yield placement.route_links
    if placement.backup:
        pairs = list(zip(placement.split_segments(), placement.backup, strict=True))
        for cut in dict.fromkeys(placement.route_links):
            yield tuple(
                link for primary, backup in pairs for link in (backup if cut in primary.links else primary).links
            )


def _is_walk(topology: Topology, nodes: tuple[str, ...], links: tuple[str, ...]) -> bool:
    if len(nodes) != len(links) + 1:
        return False
    link_nodes, link_index, tail = topology.link_nodes, topology.link_index, nodes[0]
    for link, head in zip(links, nodes[1:], strict=True):
        if link not in link_index or ((ends := link_nodes[link_index[link]]) != (tail, head) and ends != (head, tail)):
            return False
        tail = head
    return tail in topology.node_index


def _is_protected(placement: Placement) -> bool:
    segments = placement.split_segments()
    return len(segments) == len(placement.backup) and all(
        (primary.nodes[0], primary.nodes[-1]) == (backup.nodes[0], backup.nodes[-1])
        and set(primary.links).isdisjoint(backup.links)
        for primary, backup in zip(segments, placement.backup, strict=True)
    )
