"""Builds the rules with which a connection classifies and meters the frames of a VLAN at a port."""

from ryu_dcbns.model.classifier import TrafficMatch, parse_prefix
from ryu_dcbns.model.connection import Connection
from ryu_dcbns.openflow.pipeline.slice_rules import Forwarding, build_arrival_match
from ryu_dcbns.openflow.pipeline.tables import (
    CLASSIFIER_TABLE,
    VLAN_DROP_PRIORITY,
    VLAN_RESOLUTION_PRIORITY,
    VLAN_SLICE_PRIORITY,
    build_vlan_port_rules,
)
from ryu_dcbns.openflow.pipeline.traffic_matches import (
    ETHERTYPE_BY_IP_VERSION,
    NEIGHBOR_DISCOVERY_MATCHES,
    compute_priority,
    compute_specificity,
    encode_exact_fields,
    encode_prefixes,
)
from ryu_dcbns.openflow.protocol.entries import (
    Rule,
    apply_actions,
    encode_field,
    encode_meter_instruction,
    encode_network_field,
    normalize_match,
)
from ryu_dcbns.openflow.protocol.frames import ARP, IPV6
from ryu_dcbns.openflow.protocol.ownership import COOKIE

_MATCH_ARP = encode_field("eth_type", ARP)
_RESOLUTION_MATCHES = {
    4: (_MATCH_ARP,),
    6: tuple(encode_field("eth_type", IPV6) + fields for fields in NEIGHBOR_DISCOVERY_MATCHES),
}


def build_vlan_rules(connection: Connection, end_index: int, forwarding: Forwarding) -> tuple[list[Rule], list[Rule]]:
    """Return the connection's own rules, and those that other slices in the same VLAN may need too."""
    labels, match, sender = connection.labels, connection.match, connection.ends[end_index]
    assert labels
    port, (actions, next_instructions) = sender.switch_port.port, forwarding
    vlan_match = build_arrival_match(port, sender.vlan)
    instructions = encode_meter_instruction(labels.meter_ids[end_index]) + apply_actions(actions) + next_instructions

    def build_rule(priority: int, fields: bytes) -> Rule:
        return Rule(
            CLASSIFIER_TABLE, priority, normalize_match(vlan_match + fields), instructions, COOKIE | labels.number
        )

    shared = [
        *build_vlan_port_rules(port, vlan_match),
        Rule(CLASSIFIER_TABLE, VLAN_DROP_PRIORITY, vlan_match, b"", COOKIE),
    ]
    traffic = match.reversed() if match and end_index else match
    # Even a prefix that covers every address selects one IP version.
    specificity = compute_specificity(traffic, 0) + bool(traffic.ip_version) if traffic else 0
    priority = compute_priority(VLAN_SLICE_PRIORITY, specificity, connection)
    if not (traffic and specificity):
        return [build_rule(priority, b"")], shared
    exclusive, prefixes = [], encode_prefixes(traffic.source_prefix, traffic.destination_prefix)
    for version in (traffic.ip_version,) if traffic.ip_version else ETHERTYPE_BY_IP_VERSION:
        (fields,) = encode_exact_fields(traffic, version)
        ethertype = encode_field("eth_type", ETHERTYPE_BY_IP_VERSION[version])
        exclusive.append(build_rule(priority, ethertype + prefixes + fields))
        # Unless a slice takes the whole VLAN, nothing else would let the ends resolve each other.
        shared += [build_rule(VLAN_RESOLUTION_PRIORITY, fields) for fields in _RESOLUTION_MATCHES[version]]
    return exclusive, [*shared, *(build_rule(*each) for each in _list_prefix_arp_matches(traffic))]


def _list_prefix_arp_matches(traffic: TrafficMatch) -> list[tuple[int, bytes]]:
    """Slices of one VLAN may lead to different ends. ARP for an address in a slice's prefix then follows that slice."""
    if traffic.ip_version != 4 or not traffic.destination_prefix:
        return []
    network = parse_prefix(traffic.destination_prefix)
    return [(VLAN_RESOLUTION_PRIORITY + network.prefixlen, _MATCH_ARP + encode_network_field("arp_tpa", network))]
