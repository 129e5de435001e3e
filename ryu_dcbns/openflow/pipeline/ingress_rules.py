"""Builds the rules with which a connection classifies and meters the packets that one of its hosts sends."""

from functools import lru_cache

from ryu_dcbns.model.classifier import TrafficMatch, parse_prefix
from ryu_dcbns.model.connection import Connection, Endpoint
from ryu_dcbns.openflow.pipeline import nicira_rules
from ryu_dcbns.openflow.pipeline.arp_rules import build_arp_reply_rule
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType
from ryu_dcbns.openflow.pipeline.slice_rules import Forwarding
from ryu_dcbns.openflow.pipeline.tables import (
    CLASSIFIER_TABLE,
    HOST_LINK_TABLE,
    HOST_SLICE_PRIORITY,
    NEIGHBOR_RESOLUTION_PRIORITY,
    SPOKE_DROP_PRIORITY,
    UNMATCHED_PRIORITY,
    build_prefix_source_rule,
)
from ryu_dcbns.openflow.pipeline.traffic_matches import (
    HOST_SPECIFICITY,
    NEIGHBOR_DISCOVERY_MATCHES,
    compute_priority,
    compute_specificity,
    count_exact_fields,
    encode_exact_fields,
    encode_prefixes,
)
from ryu_dcbns.openflow.protocol.entries import (
    Entry,
    Rule,
    apply_actions,
    encode_field,
    encode_goto_table,
    encode_match,
    encode_meter_instruction,
    set_field,
)
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC, IPV4, IPV6
from ryu_dcbns.openflow.protocol.ownership import COOKIE

HOST_CACHE_SIZE = 4096
_HOST_PAIR_SPECIFICITY = 2 * HOST_SPECIFICITY


class HostIngressBuilder:
    """Appends to `exclusive`, and to `shared` the rules that other slices at the same port may need too."""

    def __init__(
        self,
        connection: Connection,
        end_index: int,
        forwarding: Forwarding,
        switch_type: SwitchType,
        exclusive: list[Entry],
        shared: list[Rule],
    ) -> None:
        labels, match = connection.labels, connection.match
        assert labels
        self._connection, self._end_index, self._sender = connection, end_index, connection.ends[end_index]
        self._forwarding, self._exclusive, self._shared = forwarding, exclusive, shared
        self._cookie = COOKIE | labels.number
        self._meter_instruction = encode_meter_instruction(labels.meter_ids[end_index])
        self._traffic = traffic = match.reversed() if match and end_index else match
        self._is_ovs = switch_type is not SwitchType.STANDARD
        self._has_udp_ports = (
            traffic is not None and traffic.protocol == "udp" and bool(traffic.source_port or traffic.destination_port)
        )
        self._load_ports = self._has_udp_ports and switch_type is SwitchType.OVS_USERSPACE

    def add_rules(self, is_pool_address: bool) -> None:
        connection, index = self._connection, self._end_index
        ends = connection.ends
        if len(ends) == 2:
            self._add_address_rules(ends[1 - index], is_pool_address)
            if connection.is_direct:
                self._add_direct_rules(ends[1 - index])
            return
        assert connection.labels
        is_hub = connection.has_hub and index == 0
        if not is_hub and self._sender.switch_port.dpid in dict(connection.labels.group_bits):
            # The rules of its sender group cover all but a spoke's traffic to the hub.
            ends = ends[: connection.has_hub]
        for receiver_index, receiver in enumerate(ends):
            if receiver_index == index:
                continue
            if connection.has_hub and index and receiver_index:
                self._add_spoke_drop_rule(receiver)
            else:
                self._add_direct_rules(receiver)

    def _add_address_rules(self, receiver: Endpoint, is_pool_address: bool) -> None:
        """Each end sees the other at the connection's address."""
        sender, address, traffic = self._sender, self._connection.address, self._traffic
        if traffic and self._end_index:
            # The address identifies the slice, and servers seldom echo a DSCP.
            traffic = traffic.model_copy(update={"dscp": None})
        address_field, source_action = _encode_address(address)
        address_match = _build_sender_match(sender) + address_field
        rewrite_actions = _build_destination_actions(receiver) + source_action
        self._add_metered_rules(address_match, traffic, _HOST_PAIR_SPECIFICITY, rewrite_actions)
        if traffic and count_exact_fields(traffic):
            # Unmatched packets are delivered as best effort: a UDP test needs its TCP control connection.
            instructions = apply_actions(rewrite_actions) + encode_goto_table(HOST_LINK_TABLE)
            self._exclusive.append(
                Rule(CLASSIFIER_TABLE, UNMATCHED_PRIORITY, address_match, instructions, self._cookie)
            )
        if self._is_ovs:
            self._exclusive += nicira_rules.build_nat_rules(
                address_match, sender.ip, receiver.ip, self._cookie, load_ports=self._load_ports
            )
        if not (self._is_ovs and is_pool_address):
            self._shared.append(build_arp_reply_rule(sender, address, CONTROLLER_MAC))

    def _add_direct_rules(self, receiver: Endpoint) -> None:
        sender, traffic = self._sender, self._traffic
        # A sender on another subnet addresses the frame to its gateway.
        direct_match, actions = _build_direct_fields(sender, receiver)
        if sender.switch_port != receiver.switch_port:
            self._shared.append(build_arp_reply_rule(sender, receiver.ip, receiver.mac))
        if traffic is None:
            self._add_metered_rules(direct_match, None, _HOST_PAIR_SPECIFICITY, actions)
        elif traffic.ip_version == 6:
            self._add_ipv6_rules(receiver, traffic, actions)
        else:
            if traffic.ip_version:
                direct_match = self._add_ipv4_prefixes(receiver, traffic)
            self._add_metered_rules(direct_match, traffic, compute_specificity(traffic, HOST_SPECIFICITY), actions)
            if self._is_ovs and self._has_udp_ports:
                self._shared += nicira_rules.build_reassembly_rules(direct_match, load_ports=self._load_ports)

    def _add_ipv4_prefixes(self, receiver: Endpoint, traffic: TrafficMatch) -> bytes:
        """Let the sender forward from its prefix, and return the match on both. An absent one is the host's address."""
        sender, destination_prefix = self._sender, traffic.destination_prefix or receiver.ip
        ip_fields = encode_field("eth_type", IPV4) + encode_prefixes(
            traffic.source_prefix or sender.ip, destination_prefix
        )
        fields = _encode_next_hop(receiver, destination_prefix) + ip_fields
        if traffic.source_prefix:
            # What the slice does not select may go on as best effort, but only to the same receiver.
            permitted = (fields + encode_exact_fields(traffic, 4)[0], encode_field("eth_dst", receiver.mac) + ip_fields)
            self._shared += [build_prefix_source_rule(sender.switch_port.port, sender.mac, each) for each in permitted]
        return encode_field("in_port", sender.switch_port.port) + fields

    def _add_ipv6_rules(self, receiver: Endpoint, traffic: TrafficMatch, actions: bytes) -> None:
        """A host's IPv6 addresses are not tracked, so an absent prefix is any address at that host's MAC address."""
        sender_match = encode_match(in_port=self._sender.switch_port.port, eth_src=self._sender.mac)
        address_match = (
            sender_match
            + _encode_next_hop(receiver, traffic.destination_prefix)
            + encode_field("eth_type", IPV6)
            + encode_prefixes(traffic.source_prefix, traffic.destination_prefix)
        )
        instructions = self._build_instructions(actions)
        priority = compute_priority(HOST_SLICE_PRIORITY, compute_specificity(traffic, 0), self._connection)
        (fields,) = encode_exact_fields(traffic, 6)
        self._exclusive.append(Rule(CLASSIFIER_TABLE, priority, address_match + fields, instructions, self._cookie))
        # The neighbours stay resolved while best effort is flooded or the controller is down.
        unicast_match = sender_match + encode_match(eth_dst=receiver.mac, eth_type=IPV6)
        self._shared += [
            Rule(CLASSIFIER_TABLE, NEIGHBOR_RESOLUTION_PRIORITY, unicast_match + fields, instructions, self._cookie)
            for fields in NEIGHBOR_DISCOVERY_MATCHES
        ]

    def _add_spoke_drop_rule(self, spoke: Endpoint) -> None:
        """Best effort would join two spokes. Any slice between them has a higher priority than this rule."""
        if self._traffic:
            fields = _build_direct_fields(self._sender, spoke)[0] + encode_exact_fields(self._traffic, 4)[0]
        else:
            fields = encode_match(in_port=self._sender.switch_port.port, eth_src=self._sender.mac, eth_dst=spoke.mac)
        self._shared.append(Rule(CLASSIFIER_TABLE, SPOKE_DROP_PRIORITY, fields, b"", COOKIE))

    def _add_metered_rules(
        self, address_match: bytes, traffic: TrafficMatch | None, specificity: int, actions: bytes
    ) -> None:
        instructions = self._build_instructions(actions)
        priority = compute_priority(HOST_SLICE_PRIORITY, specificity, self._connection)
        for fields in encode_exact_fields(traffic, 4, with_fragments=self._load_ports) if traffic else (b"",):
            self._exclusive.append(Rule(CLASSIFIER_TABLE, priority, address_match + fields, instructions, self._cookie))

    def _build_instructions(self, actions: bytes) -> bytes:
        forward_actions, instructions = self._forwarding
        return self._meter_instruction + apply_actions(actions + forward_actions) + instructions


@lru_cache(maxsize=1)
def _encode_address(address: str) -> tuple[bytes, bytes]:
    """Return the match on a connection's address, and the action that makes it the source. Both ends need them."""
    return encode_field("ipv4_dst", address), set_field("ipv4_src", address)


@lru_cache(HOST_CACHE_SIZE)
def _build_sender_match(sender: Endpoint) -> bytes:
    return encode_match(in_port=sender.switch_port.port, eth_type=IPV4, ipv4_src=sender.ip)


@lru_cache(HOST_CACHE_SIZE)
def _build_direct_fields(sender: Endpoint, receiver: Endpoint) -> tuple[bytes, bytes]:
    """Return the match on the two hosts' own addresses, and the action that addresses the frame to `receiver`."""
    return _build_sender_match(sender) + encode_field("ipv4_dst", receiver.ip), set_field("eth_dst", receiver.mac)


@lru_cache(HOST_CACHE_SIZE)
def _build_destination_actions(receiver: Endpoint) -> bytes:
    return (
        set_field("eth_src", CONTROLLER_MAC) + set_field("eth_dst", receiver.mac) + set_field("ipv4_dst", receiver.ip)
    )


def _encode_next_hop(receiver: Endpoint, destination_prefix: str | None) -> bytes:
    """A prefix that covers every address selects only what the sender routes through `receiver`."""
    is_default_route = destination_prefix is None or not parse_prefix(destination_prefix).prefixlen
    return encode_field("eth_dst", receiver.mac) if is_default_route else b""
