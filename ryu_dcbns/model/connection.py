"""The live form of a slice: connections between endpoints, each with its own address, tags and meters.

A chain is one connection, and so is a multipoint slice. A graph has one for each virtual link, except that a running
function joins its two links into one.
"""

from typing import NamedTuple

from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.network import Role
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.spec import Member, SliceSpec


class SwitchPort(NamedTuple):
    dpid: int
    port: int

    def __str__(self) -> str:
        return f"port {self.port} of dpid {self.dpid:x}"


class Endpoint(NamedTuple):
    """A host and its attachment point or, with `vlan`, every frame with that tag. A VLAN's `ip` and `mac` are empty."""

    name: str
    ip: str
    mac: str
    node: str
    switch_port: SwitchPort
    role: Role
    vlan: int = 0

    def is_same_host(self, other: Endpoint | None) -> bool:
        return other is not None and (self.ip, self.mac, self.switch_port) == (other.ip, other.mac, other.switch_port)


class Hop(NamedTuple):
    """One crossing of a link. Both directions use `tag`; crankback after a cut uses `return_tag`.

    A running function is a hop between its two ports, with no tag, whose `link` is its virtual node id.
    """

    link: str
    tail: SwitchPort
    head: SwitchPort
    tag: int
    return_tag: int = 0

    @property
    def is_function(self) -> bool:
        return not self.tag

    def reversed(self) -> Hop:
        return Hop(self.link, self.head, self.tail, self.tag, self.return_tag)


class SegmentHops(NamedTuple):
    """A running function's one hop, a protected path, a run of unprotected paths, or a tree, parents first."""

    primary: tuple[Hop, ...]
    backup: tuple[Hop, ...] = ()

    def reversed(self) -> SegmentHops:
        return SegmentHops(tuple(map(Hop.reversed, self.primary[::-1])), tuple(map(Hop.reversed, self.backup[::-1])))


class ReceiveMeter(NamedTuple):
    """Limits, on one switch of a tree, the traffic towards the end at `end_index`.

    Between VLAN endpoints it may limit a link instead, whose index is the number of ends plus that of its hop.
    """

    dpid: int
    end_index: int
    meter_id: int


class ConnectionLabels(NamedTuple):
    """The cookie number, ports, tags and meters of one connection's route."""

    number: int
    # For each end, the meter on its switch that limits what it sends.
    meter_ids: tuple[int, ...]
    segments: tuple[SegmentHops, ...]
    receive_meters: tuple[ReceiveMeter, ...] = ()
    # The datapath id and the metadata bit of each switch on which several of its hosts share classifier rules.
    group_bits: tuple[tuple[int, int], ...] = ()

    @property
    def hops(self) -> list[Hop]:
        """Every link crossing, backups included."""
        return [hop for segment in self.segments for path in segment for hop in path if hop.tag]


class Connection(NamedTuple):
    """Its rules follow from these fields alone. With more than two ends, its route is a tree."""

    slice_id: str
    request: SliceRequest
    address: str
    # Its virtual links, in order from the first end.
    link_indices: tuple[int, ...]
    # The virtual node and the rates of each of `ends`.
    members: tuple[Member, ...]
    ends: tuple[Endpoint, ...]
    # As the first end sends it.
    match: TrafficMatch | None
    # Whether it carries traffic between its ends' own addresses, or their prefixes.
    is_direct: bool
    # Whether the other ends exchange traffic only with the first.
    has_hub: bool
    labels: ConnectionLabels | None

    @property
    def is_bridge(self) -> bool:
        """Whether it is a tree between VLAN endpoints, which forwards by learned MAC addresses."""
        return len(self.ends) > 2 and self.ends[0].vlan > 0

    def list_meters(self) -> list[tuple[int, int]]:
        """Return the datapath id and the meter id of each of its meters."""
        assert self.labels
        sending = zip([end.switch_port.dpid for end in self.ends], self.labels.meter_ids, strict=True)
        return [*sending, *[(dpid, meter_id) for dpid, _, meter_id in self.labels.receive_meters]]


class LinkGroup(NamedTuple):
    """The virtual links of one connection, and the fields of `Connection` that follow from them."""

    link_indices: tuple[int, ...]
    members: tuple[Member, ...]
    match: TrafficMatch | None


def list_link_groups(spec: SliceSpec) -> list[LinkGroup]:
    """Group the virtual links of a graph or a multipoint slice. Each running function must be on two links."""
    indices_by_function: dict[str, list[int]] = {node_id: [] for node_id in spec.function_names}
    for index, link in enumerate(spec.links):
        for member in link.members:
            if member.node_id in indices_by_function:
                indices_by_function[member.node_id].append(index)
    groups: list[LinkGroup] = []
    joined_indices: set[int] = set()
    for index, link in enumerate(spec.links):
        if index not in joined_indices:
            group = LinkGroup((index,), link.members, spec.get_match(index))
            if indices_by_function:
                group = _extend_group(spec, _reverse_group(group), indices_by_function)
                group = _extend_group(spec, _reverse_group(group), indices_by_function)
                joined_indices.update(group.link_indices)
            groups.append(group)
    return groups


def _reverse_group(group: LinkGroup) -> LinkGroup:
    return LinkGroup(group.link_indices[::-1], group.members[::-1], group.match and group.match.reversed())


def _extend_group(spec: SliceSpec, group: LinkGroup, indices_by_function: dict[str, list[int]]) -> LinkGroup:
    """Append links for as long as `group` ends at a running function. Each direction gets the lowest of their rates."""
    indices, (first, last), match = group
    while next_indices := [index for index in indices_by_function.get(last.node_id, ()) if index not in indices]:
        index = next_indices[0]
        link = LinkGroup((index,), spec.links[index].members, spec.get_match(index))
        _, (near, far), link_match = link if link.members[0].node_id == last.node_id else _reverse_group(link)
        forward_mbps, reverse_mbps = min(first.send_mbps, near.send_mbps), min(last.send_mbps, far.send_mbps)
        first, last = Member(first.node_id, forward_mbps, reverse_mbps), Member(far.node_id, reverse_mbps, forward_mbps)
        indices, match = (*indices, index), match or link_match
    return LinkGroup(indices, (first, last), match)
