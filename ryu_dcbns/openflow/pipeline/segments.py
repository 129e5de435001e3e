"""Turns a connection's part of an embedding into hops between switch ports."""

from collections.abc import Callable

from ryu_dcbns.model.connection import Connection, Hop, SegmentHops, SwitchPort
from ryu_dcbns.model.embedding import Path, Route, Tree
from ryu_dcbns.model.resources import VLAN_IDS
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.view import SwitchTopology

# Returns a tag for a link, given the lesser of its two ports.
type GetTag = Callable[[str, SwitchPort], int]


def has_same_route(
    slice_: Slice, connection: Connection, previous: Connection, switch_topology: SwitchTopology
) -> bool:
    assert previous.labels
    segments = build_segments(slice_, connection, switch_topology, lambda *_: VLAN_IDS.start)
    new_ports, old_ports = (
        [[[hop[:3] for hop in path] for path in segment] for segment in each]
        for each in (segments, previous.labels.segments)
    )
    return (connection.ends, connection.has_hub, new_ports) == (previous.ends, previous.has_hub, old_ports)


def build_segments(
    slice_: Slice, connection: Connection, switch_topology: SwitchTopology, get_tag: GetTag
) -> tuple[SegmentHops, ...]:
    """Return the route of `connection`, from its first end, with a hop through each running function."""
    embedding, instances = slice_.embedding, slice_.function_instances
    assert embedding
    if not (instances or embedding.backups) and (placement := slice_.placement):
        hops = _build_hops(Path(placement.route, placement.route_links), False, switch_topology, get_tag)
        return (SegmentHops(tuple(hops)),) if hops else ()
    segments: list[SegmentHops] = []
    unprotected_hops: list[Hop] = []

    def add_segment(*segment: SegmentHops) -> None:
        if unprotected_hops:
            segments.append(SegmentHops(tuple(unprotected_hops)))
            unprotected_hops.clear()
        segments.extend(segment)

    node_id = connection.members[0].node_id
    for index in connection.link_indices:
        first, second, *_ = slice_.spec.links[index].members
        is_reversed, route = first.node_id != node_id, embedding.link_mapping[index]
        node_id = first.node_id if is_reversed else second.node_id
        if backup := embedding.backups.get(index):
            primary_hops = _build_hops(route, is_reversed, switch_topology, get_tag, has_return_tag=True)
            add_segment(
                SegmentHops(tuple(primary_hops), tuple(_build_hops(backup, is_reversed, switch_topology, get_tag)))
            )
        elif route.links:
            unprotected_hops += _build_hops(route, is_reversed, switch_topology, get_tag)
        if node_id in slice_.spec.function_names:
            ports = (SwitchPort(instances[node_id].dpid, port) for port in instances[node_id].ports)
            add_segment(SegmentHops((Hop(node_id, next(ports), next(ports), 0),)))
    add_segment()
    return tuple(segments)


def _build_hops(
    route: Route, is_reversed: bool, switch_topology: SwitchTopology, get_tag: GetTag, has_return_tag: bool = False
) -> list[Hop]:
    tail_nodes = [route.nodes[index] for index in route.parent_indices] if isinstance(route, Tree) else route.nodes
    hops = []
    for node, link in zip(tail_nodes, route.links, strict=False):
        tail, head = switch_topology.link_ports[link]
        if switch_topology.node_by_dpid[tail.dpid] != node:
            tail, head = head, tail
        lesser_port = tail if tail < head else head
        hops.append(
            Hop(link, tail, head, get_tag(link, lesser_port), get_tag(link, lesser_port) if has_return_tag else 0)
        )
    return [hop.reversed() for hop in reversed(hops)] if is_reversed else hops
