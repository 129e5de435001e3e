"""Encodes a `TrafficMatch` as OpenFlow match fields, and ranks it so that the more specific of two matches wins."""

from ryu_dcbns.model.classifier import IP_PROTOCOLS, TrafficMatch, parse_prefix
from ryu_dcbns.model.connection import Connection
from ryu_dcbns.openflow.pipeline import nicira_rules
from ryu_dcbns.openflow.protocol.entries import encode_match, encode_network_field
from ryu_dcbns.openflow.protocol.frames import ICMPV6, IPV4, IPV6

ETHERTYPE_BY_IP_VERSION = {4: IPV4, 6: IPV6}
# The specificity of one IPv4 address.
HOST_SPECIFICITY = 32
# Neighbour solicitation and neighbour advertisement.
NEIGHBOR_DISCOVERY_MATCHES = tuple(encode_match(ip_proto=ICMPV6, icmpv6_type=icmp_type) for icmp_type in (135, 136))


def compute_specificity(traffic: TrafficMatch, absent_prefix_specificity: int) -> int:
    """Return a number, at most 260, that is higher for a match that lies strictly inside another."""
    prefixes = (traffic.source_prefix, traffic.destination_prefix)
    return count_exact_fields(traffic) + sum(
        parse_prefix(prefix).prefixlen if prefix else absent_prefix_specificity for prefix in prefixes
    )


def compute_priority(base_priority: int, specificity: int, connection: Connection) -> int:
    """Of two equal matches, that of a two-ended connection is more specific than that of a multipoint one."""
    return base_priority + 2 * specificity + (len(connection.ends) == 2)


def count_exact_fields(traffic: TrafficMatch) -> int:
    return 4 - (traffic.protocol, traffic.source_port, traffic.destination_port, traffic.dscp).count(None)


def encode_prefixes(source_prefix: str | None, destination_prefix: str | None) -> bytes:
    networks = (
        (suffix, parse_prefix(prefix))
        for suffix, prefix in (("src", source_prefix), ("dst", destination_prefix))
        if prefix
    )
    return b"".join([encode_network_field(f"ipv{network.version}_{suffix}", network) for suffix, network in networks])


def encode_exact_fields(traffic: TrafficMatch, ip_version: int, *, with_fragments: bool = False) -> list[bytes]:
    """Return the fields, after the addresses, that select `traffic` and, if `with_fragments`, its IPv4 fragments."""
    protocol = traffic.protocol
    protocol_number = ICMPV6 if protocol == "icmp" and ip_version == 6 else IP_PROTOCOLS.get(protocol or "")
    ip_match = _encode_present_fields({"ip_dscp": traffic.dscp, "ip_proto": protocol_number})
    ports = {f"{protocol}_src": traffic.source_port, f"{protocol}_dst": traffic.destination_port}
    matches = [ip_match + _encode_present_fields(ports)]
    if with_fragments:
        matches.append(ip_match + nicira_rules.build_fragment_port_match(traffic.source_port, traffic.destination_port))
    return matches


def _encode_present_fields(fields: dict[str, int | None]) -> bytes:
    return encode_match(**{name: value for name, value in fields.items() if value is not None})
