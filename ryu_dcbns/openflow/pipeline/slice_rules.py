"""Builds the rules and groups that forward a two-ended connection's tagged packets along its route."""

from collections import defaultdict
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from ryu_dcbns.model.connection import Connection, Endpoint, Hop, SegmentHops, SwitchPort
from ryu_dcbns.model.qos import VLAN_PCP_BY_TYPE
from ryu_dcbns.openflow.pipeline.shared_entries import SwitchEntry
from ryu_dcbns.openflow.pipeline.tables import (
    TAG_SWITCHING_TABLE,
    build_function_port_rule,
    encode_statistical_output,
)
from ryu_dcbns.openflow.protocol.entries import (
    CONTROLLER,
    IN_PORT,
    POP_VLAN,
    PUSH_VLAN,
    VLAN_PRESENT,
    Entry,
    Rule,
    apply_actions,
    build_failover_group,
    encode_field,
    encode_group_action,
    encode_match,
    encode_output,
    set_field,
)
from ryu_dcbns.openflow.protocol.frames import PROBE_SINK_MAC
from ryu_dcbns.openflow.protocol.ownership import COOKIE, GROUP_IDS, GROUPS_PER_ALLOCATION

HOP_PRIORITY = 100

_SET_PCP_BY_TYPE = {slice_type: set_field("vlan_pcp", pcp) for slice_type, pcp in VLAN_PCP_BY_TYPE.items()}
_encode_set_tag = cache(lambda tag: set_field("vlan_vid", VLAN_PRESENT | tag))
_encode_port_match = cache(lambda port: encode_match(in_port=port))
_encode_tag_match = cache(lambda tag: encode_field("vlan_vid", VLAN_PRESENT | tag) if tag else b"")

# The actions to apply to a packet, and the instructions that follow them in the same rule.
type Forwarding = tuple[bytes, bytes]


class Direction(NamedTuple):
    sender: Endpoint
    receiver: Endpoint
    meter_id: int
    segments: tuple[SegmentHops, ...]
    is_reply: bool


class ConnectionEntries(NamedTuple):
    """`route` has the entries by datapath id. It can coexist with an older route until the others are installed."""

    route: dict[int, list[Entry]]
    # For each end, what sends a classified packet into the route.
    ingresses: list[Forwarding]
    # The rules for packets that return from running functions, whose ports an older route may use too.
    function_rules: list[SwitchEntry]


def build_directions(connection: Connection) -> tuple[Direction, Direction]:
    labels = connection.labels
    assert labels
    (first, second), (first_meter_id, second_meter_id), segments = connection.ends, labels.meter_ids, labels.segments
    return (
        Direction(first, second, first_meter_id, segments, False),
        Direction(second, first, second_meter_id, tuple(map(SegmentHops.reversed, segments[::-1])), True),
    )


def build_arrival_match(port: int, tag: int) -> bytes:
    """Without a `tag`, it matches every frame from a function's port."""
    return _encode_port_match(port) + _encode_tag_match(tag)


def build_probe_sink_rule(hop: Hop, cookie: int) -> Rule:
    """Build the rule that returns probes to the controller after `hop`, since a VLAN endpoint has no host to answer."""
    fields = _encode_port_match(hop.head.port) + encode_match(eth_dst=PROBE_SINK_MAC) + _encode_tag_match(hop.tag)
    actions = (POP_VLAN if hop.tag else b"") + encode_output(CONTROLLER)
    return Rule(TAG_SWITCHING_TABLE, HOP_PRIORITY + 1, fields, apply_actions(actions), cookie)


def build_path_entries(connection: Connection) -> ConnectionEntries:
    builder = _PathBuilder(connection)
    ingresses = [builder.add_direction(direction) for direction in build_directions(connection)]
    return ConnectionEntries(dict(builder.entries), ingresses, builder.function_rules)


def encode_tagging(connection: Connection, is_tagged: bool) -> bytes:
    """Return the actions that give a packet the slice's priority, in a new tag unless it `is_tagged`."""
    set_pcp = _SET_PCP_BY_TYPE[connection.request.type]
    return set_pcp if is_tagged else PUSH_VLAN + set_pcp


def encode_hop_forwarding(hop: Hop, in_port: int, is_statistical: bool) -> Forwarding:
    if is_statistical:
        return _encode_set_tag(hop.tag), encode_statistical_output(hop.tail.port)
    return _encode_set_tag(hop.tag) + _encode_output(in_port, hop.tail.port), b""


@lru_cache(maxsize=4096)
def encode_delivery(receiver: Endpoint, in_port: int) -> bytes:
    """Return the actions that hand a tagged packet to `receiver`."""
    tag_action = _encode_set_tag(receiver.vlan) if receiver.vlan else POP_VLAN
    return tag_action + _encode_output(in_port, receiver.switch_port.port)


@cache
def _encode_output(in_port: int, port: int) -> bytes:
    # A switch drops a packet that is output by number to its ingress port.
    return encode_output(IN_PORT if port == in_port else port)


def _encode_hop_actions(hop: Hop, in_port: int) -> bytes:
    return encode_hop_forwarding(hop, in_port, False)[0]


class _PathBuilder:
    def __init__(self, connection: Connection) -> None:
        assert connection.labels
        self._connection, self._is_statistical = connection, connection.request.availability < 1
        self._cookie = COOKIE | connection.labels.number
        self._next_group_id = GROUP_IDS.start + connection.labels.number * GROUPS_PER_ALLOCATION
        self.entries: defaultdict[int, list[Entry]] = defaultdict(list)
        self.function_rules: list[SwitchEntry] = []

    def add_direction(self, direction: Direction) -> Forwarding:
        sender = direction.sender
        if not (direction.segments or sender.vlan):
            return _encode_output(sender.switch_port.port, direction.receiver.switch_port.port), b""
        actions, instructions = self._add_segment_entry(direction, 0, sender.switch_port)
        for index in range(len(direction.segments)):
            self._add_segment_rules(direction, index)
        return encode_tagging(self._connection, sender.vlan > 0) + actions, instructions

    def _add_segment_rules(self, direction: Direction, index: int) -> None:
        segment = direction.segments[index]
        for path in segment if segment.backup else segment[:1]:
            for hop, next_hop in pairwise(path):
                if segment.backup and path is segment.primary:
                    forwarding = self._add_failover_group(
                        hop.head.dpid,
                        (next_hop.tail.port, _encode_hop_actions(next_hop, hop.head.port)),
                        (hop.head.port, _encode_set_tag(hop.return_tag) + encode_output(IN_PORT)),
                    )
                else:
                    forwarding = encode_hop_forwarding(next_hop, hop.head.port, self._is_statistical)
                self._add_arrival_rule(hop.head, hop.tag, *forwarding)
            last_hop = path[-1]
            self._add_arrival_rule(
                last_hop.head, last_hop.tag, *self._add_segment_entry(direction, index + 1, last_hop.head)
            )
            if direction.receiver.vlan and index + 1 == len(direction.segments):
                self._add_rule(last_hop.head.dpid, last_hop.tag, build_probe_sink_rule(last_hop, self._cookie))
        if segment.backup:
            self._add_crankback_rules(segment)

    def _add_crankback_rules(self, segment: SegmentHops) -> None:
        """Return packets from a failed link to the start of `segment`, and forward them onto its backup path."""
        next_hop = segment.backup[0]
        for hop in segment.primary[:-1]:
            self._add_arrival_rule(hop.tail, hop.return_tag, _encode_hop_actions(next_hop, hop.tail.port), b"")
            next_hop = hop.reversed()._replace(tag=hop.return_tag)

    def _add_segment_entry(self, direction: Direction, index: int, ingress_port: SwitchPort) -> Forwarding:
        """Return what forwards a tagged packet into the segment at `index` or, after the last one, delivers it."""
        if index == len(direction.segments):
            return encode_delivery(direction.receiver, ingress_port.port), b""
        segment = direction.segments[index]
        first_hop = segment.primary[0]
        if not first_hop.tag:
            return POP_VLAN + encode_output(first_hop.tail.port), b""
        if not segment.backup:
            return encode_hop_forwarding(first_hop, ingress_port.port, self._is_statistical)
        buckets = ((path[0].tail.port, _encode_hop_actions(path[0], ingress_port.port)) for path in segment)
        return self._add_failover_group(ingress_port.dpid, *buckets)

    def _add_failover_group(self, dpid: int, *buckets: tuple[int, bytes]) -> Forwarding:
        group = build_failover_group(self._next_group_id, *buckets)
        self._next_group_id += 1
        self.entries[dpid].append(group)
        return encode_group_action(group.id), b""

    def _add_arrival_rule(self, ingress_port: SwitchPort, tag: int, actions: bytes, instructions: bytes) -> None:
        dpid, port = ingress_port
        if not tag:
            actions = encode_tagging(self._connection, False) + actions
            self.function_rules.append((dpid, build_function_port_rule(port)))
        rule = Rule(
            TAG_SWITCHING_TABLE,
            HOP_PRIORITY,
            build_arrival_match(port, tag),
            apply_actions(actions) + instructions,
            self._cookie,
        )
        self._add_rule(dpid, tag, rule)

    def _add_rule(self, dpid: int, arrival_tag: int, rule: Rule) -> None:
        if arrival_tag:
            self.entries[dpid].append(rule)
        else:
            self.function_rules.append((dpid, rule))
