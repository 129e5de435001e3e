"""The flow tables, and the entries that belong to no slice: those of a switch, a link port and a host port."""

from collections.abc import Iterable
from functools import cache

from ryu_dcbns.model.qos import PROBE_ETHERTYPE
from ryu_dcbns.openflow.protocol.entries import (
    CONTROLLER,
    IN_PORT,
    MATCH_ANY_VLAN,
    Entry,
    Meter,
    Rule,
    apply_actions,
    build_drop_meter,
    encode_goto_table,
    encode_match,
    encode_meter_instruction,
    encode_output,
    write_metadata,
)
from ryu_dcbns.openflow.protocol.frames import ARP, CONTROLLER_MAC, IPV4, IPV6, PROBE_SINK_MAC, ROUTE_PROBE_PORT, TCP
from ryu_dcbns.openflow.protocol.ownership import COOKIE

TABLES = range(7)
(
    ANTI_SPOOFING_TABLE,
    CLASSIFIER_TABLE,
    TAG_SWITCHING_TABLE,
    HOST_LINK_TABLE,
    BEST_EFFORT_TABLE,
    SITE_TABLE,
    STATISTICAL_TABLE,
) = TABLES
# Only Open vSwitch has it, and fills it by itself.
MAC_TABLE = TABLES.stop
SWITCH_METER_COUNT = 2

PACKET_IN_RATE_KBPS = 500
# The share of a link that best effort never gets, which leaves capacity for probes and for slices' bursts.
HEADROOM_SHARE = 0.05
# Modifying a meter refills its bucket, so the best-effort rate changes in steps of this share of the link.
RATE_STEP_SHARE = 0.01
# Enough for a ping across a link that is fully reserved.
MIN_BEST_EFFORT_KBPS = 16
# A longer burst would raise TCP throughput, but would fill a link's queue ahead of the slices' packets.
BEST_EFFORT_BURST_S = 0.05
# A meter whose bucket is smaller than a few full-size frames drops them all.
MIN_BURST_KBIT = 50

# Priorities in the anti-spoofing table. Those of the ARP reply rules lie between the link ports' and the route probe's.
HAND_OFF_PRIORITY = 900
EDGE_PORT_TAGGED_PRIORITY, VLAN_PORT_TAGGED_PRIORITY = 890, 880
TAGGED_PRIORITY = 850
LINK_CONTROL_PRIORITY = 800
LINK_PORT_PRIORITY = 700
ROUTE_PROBE_PRIORITY = 300
CAPTURE_PRIORITY = 210
GROUP_MEMBER_PRIORITY = 205
BOUND_SOURCE_PRIORITY = 200
PREFIX_SOURCE_PRIORITY = 195
FORWARDED_SOURCE_PRIORITY = 190
HOST_PORT_PACKET_IN_PRIORITY = 110
HOST_PORT_DROP_PRIORITY = 100
PROBE_PRIORITY = 20
VLAN_PORT_DROP_PRIORITY = 2
# In the classifier table. A slice's rule adds at most 525 to its base, and ARP for a prefix at most 32.
FORGED_PROBE_PRIORITY = 3000
VLAN_SLICE_PRIORITY = 2100
VLAN_RESOLUTION_PRIORITY = 2010
VLAN_DROP_PRIORITY = 2000
ICMP_ERROR_PRIORITY = 1500
FRAGMENT_PRIORITY = 1400
STAGE_PRIORITY = 1300
HOST_SLICE_PRIORITY = 200
NEIGHBOR_RESOLUTION_PRIORITY = 150
UNMATCHED_PRIORITY = 100
SPOKE_DROP_PRIORITY = 50
# In the statistical table.
HAIRPIN_PRIORITY, STATISTICAL_OUTPUT_PRIORITY = 110, 100
# In the host link table.
HOST_LINK_METER_PRIORITY = 100
# In the best-effort table.
HOST_ROUTE_PRIORITY = 100
CONTROLLER_MAC_DROP_PRIORITY = 20
# In several tables.
DEFAULT_PACKET_IN_PRIORITY = 10
TABLE_MISS_PRIORITY = 1

_SEND_TO_CONTROLLER = apply_actions(encode_output(CONTROLLER))
_MATCH_ALL = b""
_MATCH_ROUTE_PROBE = encode_match(eth_type=IPV4, ip_proto=TCP, tcp_src=ROUTE_PROBE_PORT, tcp_dst=ROUTE_PROBE_PORT)
_DROP = b""


def build_switch_entries(first_meter_id: int) -> list[Entry]:
    probe_meter_id, unknown_source_meter_id = first_meter_id, first_meter_id + 1
    send_probe, send_unknown = map(_build_packet_in_instructions, (probe_meter_id, unknown_source_meter_id))
    return [
        _build_packet_in_meter(probe_meter_id),
        _build_packet_in_meter(unknown_source_meter_id),
        # The tag switching table matches only links' and functions' ports, so a host's tagged frame is dropped there.
        _build_rule(ANTI_SPOOFING_TABLE, TAGGED_PRIORITY, MATCH_ANY_VLAN, encode_goto_table(TAG_SWITCHING_TABLE)),
        _build_rule(ANTI_SPOOFING_TABLE, ROUTE_PROBE_PRIORITY, _MATCH_ROUTE_PROBE, send_probe),
        _build_rule(ANTI_SPOOFING_TABLE, PROBE_PRIORITY, encode_match(eth_type=PROBE_ETHERTYPE), send_probe),
        _build_rule(ANTI_SPOOFING_TABLE, DEFAULT_PACKET_IN_PRIORITY, encode_match(eth_type=ARP), send_unknown),
        _build_rule(ANTI_SPOOFING_TABLE, DEFAULT_PACKET_IN_PRIORITY, encode_match(eth_type=IPV4), send_unknown),
        _build_rule(ANTI_SPOOFING_TABLE, TABLE_MISS_PRIORITY, _MATCH_ALL, _DROP),
        _build_rule(CLASSIFIER_TABLE, DEFAULT_PACKET_IN_PRIORITY, encode_match(eth_type=ARP), send_unknown),
        _build_rule(CLASSIFIER_TABLE, TABLE_MISS_PRIORITY, _MATCH_ALL, encode_goto_table(HOST_LINK_TABLE)),
        _build_rule(TAG_SWITCHING_TABLE, TABLE_MISS_PRIORITY, _MATCH_ALL, _DROP),
        _build_rule(HOST_LINK_TABLE, TABLE_MISS_PRIORITY, _MATCH_ALL, encode_goto_table(BEST_EFFORT_TABLE)),
        _build_rule(BEST_EFFORT_TABLE, CONTROLLER_MAC_DROP_PRIORITY, encode_match(eth_dst=CONTROLLER_MAC), _DROP),
        _build_rule(BEST_EFFORT_TABLE, TABLE_MISS_PRIORITY, _MATCH_ALL, send_unknown),
    ]


def build_link_port_entries(port: int, meter_id: int, best_effort_kbps: float, first_meter_id: int) -> list[Entry]:
    send_unknown = _build_packet_in_instructions(first_meter_id + 1)
    return [
        build_best_effort_meter(meter_id, best_effort_kbps),
        # Unmetered, so that a host's flood of forged probes cannot make a healthy link time out.
        _build_rule(
            ANTI_SPOOFING_TABLE,
            LINK_CONTROL_PRIORITY,
            encode_match(in_port=port, eth_type=PROBE_ETHERTYPE),
            _SEND_TO_CONTROLLER,
        ),
        # Untagged ARP never crosses a link, so its sender is a host that imitates a switch.
        _build_rule(ANTI_SPOOFING_TABLE, LINK_CONTROL_PRIORITY, encode_match(in_port=port, eth_type=ARP), send_unknown),
        _build_rule(
            ANTI_SPOOFING_TABLE, LINK_PORT_PRIORITY, encode_match(in_port=port), encode_goto_table(BEST_EFFORT_TABLE)
        ),
    ]


def build_host_port_entries(port: int, meter_id: int, addresses: Iterable[tuple[str, str]]) -> list[Entry]:
    """Build the entries that pass only the (MAC, IP) pairs in `addresses`. `meter_id` limits the port's packet-ins."""
    send_packet_in = _build_packet_in_instructions(meter_id)
    entries: list[Entry] = [
        _build_packet_in_meter(meter_id),
        _build_rule(
            ANTI_SPOOFING_TABLE, HOST_PORT_PACKET_IN_PRIORITY, encode_match(in_port=port, eth_type=ARP), send_packet_in
        ),
        _build_rule(
            ANTI_SPOOFING_TABLE, HOST_PORT_PACKET_IN_PRIORITY, encode_match(in_port=port, eth_type=IPV4), send_packet_in
        ),
        _build_rule(ANTI_SPOOFING_TABLE, HOST_PORT_DROP_PRIORITY, encode_match(in_port=port), _DROP),
        # With this, every frame from the port is counted by a rule that names the port.
        _build_rule(ANTI_SPOOFING_TABLE, EDGE_PORT_TAGGED_PRIORITY, encode_match(in_port=port) + MATCH_ANY_VLAN, _DROP),
        # An ARP request that the switch has answered.
        _build_rule(
            CLASSIFIER_TABLE, HOST_PORT_PACKET_IN_PRIORITY, encode_match(in_port=port, eth_type=ARP), send_packet_in
        ),
        _build_rule(BEST_EFFORT_TABLE, DEFAULT_PACKET_IN_PRIORITY, encode_match(in_port=port), send_packet_in),
    ]
    for mac, ip in addresses:
        for fields in (
            encode_match(in_port=port, eth_src=mac, eth_type=IPV4, ipv4_src=ip),
            encode_match(in_port=port, eth_src=mac, eth_type=IPV6),
        ):
            entries.append(
                _build_rule(ANTI_SPOOFING_TABLE, BOUND_SOURCE_PRIORITY, fields, encode_goto_table(CLASSIFIER_TABLE))
            )
    return list(dict.fromkeys(entries))


def build_forwarded_source_rule(port: int, mac: str, source_ip: str, destination_ip: str | None) -> Rule:
    """Build the rule that lets a router or a multihomed host send from `source_ip`, which is not bound to `port`."""
    destination = {"ipv4_dst": destination_ip} if destination_ip else {}
    fields = encode_match(in_port=port, eth_src=mac, eth_type=IPV4, ipv4_src=source_ip, **destination)
    return _build_rule(ANTI_SPOOFING_TABLE, FORWARDED_SOURCE_PRIORITY, fields, encode_goto_table(CLASSIFIER_TABLE))


def build_prefix_source_rule(port: int, mac: str, address_fields: bytes) -> Rule:
    """Build the rule that lets a slice's endpoint forward the packets between its prefixes, `address_fields`."""
    fields = encode_match(in_port=port, eth_src=mac) + address_fields
    return _build_rule(ANTI_SPOOFING_TABLE, PREFIX_SOURCE_PRIORITY, fields, encode_goto_table(CLASSIFIER_TABLE))


def build_vlan_port_rules(port: int, vlan_match: bytes) -> list[Rule]:
    """Build the rules that pass one VLAN of `port` to the classifier, and that count the port's other frames."""
    port_match, switch_tag = encode_match(in_port=port), encode_goto_table(TAG_SWITCHING_TABLE)
    return [
        _build_rule(ANTI_SPOOFING_TABLE, HAND_OFF_PRIORITY, vlan_match, encode_goto_table(CLASSIFIER_TABLE)),
        _build_rule(ANTI_SPOOFING_TABLE, VLAN_PORT_TAGGED_PRIORITY, port_match + MATCH_ANY_VLAN, switch_tag),
        _build_rule(ANTI_SPOOFING_TABLE, VLAN_PORT_DROP_PRIORITY, port_match, _DROP),
        _build_rule(CLASSIFIER_TABLE, FORGED_PROBE_PRIORITY, port_match + encode_match(eth_dst=PROBE_SINK_MAC), _DROP),
    ]


def build_function_port_rule(port: int) -> Rule:
    fields = encode_match(in_port=port)
    return _build_rule(ANTI_SPOOFING_TABLE, HAND_OFF_PRIORITY, fields, encode_goto_table(TAG_SWITCHING_TABLE))


@cache
def encode_statistical_output(port: int) -> bytes:
    """Return the instructions that output a packet to `port` through that port's meter for statistical slices."""
    return write_metadata(port) + encode_goto_table(STATISTICAL_TABLE)


def build_statistical_entries(port: int, meter_id: int, rate_kbps: float) -> list[Entry]:
    outputs = (
        (STATISTICAL_OUTPUT_PRIORITY, encode_match(metadata=port), port),
        (HAIRPIN_PRIORITY, encode_match(in_port=port, metadata=port), IN_PORT),
    )
    meter_instruction = encode_meter_instruction(meter_id)
    return [
        build_best_effort_meter(meter_id, rate_kbps),
        *(
            _build_rule(STATISTICAL_TABLE, priority, fields, meter_instruction + apply_actions(encode_output(output)))
            for priority, fields, output in outputs
        ),
    ]


def build_capture_rule(port: int, mac: str, source_ip: str, destination_ip: str) -> Rule:
    """Build the rule that copies a host's packets for `destination_ip` to the controller, and still forwards them."""
    fields = encode_match(in_port=port, eth_src=mac, eth_type=IPV4, ipv4_src=source_ip, ipv4_dst=destination_ip)
    return _build_rule(
        ANTI_SPOOFING_TABLE, CAPTURE_PRIORITY, fields, _SEND_TO_CONTROLLER + encode_goto_table(CLASSIFIER_TABLE)
    )


def build_host_link_entries(port: int, meter_ids: tuple[int, int], rates_kbps: Iterable[float]) -> list[Entry]:
    """Build the meters that limit best effort from and to a host. Best-effort rules refer to the second."""
    instructions = encode_meter_instruction(meter_ids[0]) + encode_goto_table(BEST_EFFORT_TABLE)
    return [
        *map(build_best_effort_meter, meter_ids, rates_kbps, strict=True),
        _build_rule(HOST_LINK_TABLE, HOST_LINK_METER_PRIORITY, encode_match(in_port=port), instructions),
    ]


def build_best_effort_meter(meter_id: int, rate_kbps: float) -> Meter:
    return build_drop_meter(meter_id, rate_kbps, max(rate_kbps * BEST_EFFORT_BURST_S, MIN_BURST_KBIT))


def build_best_effort_rule(mac: str, port: int, meter_id: int | None) -> Rule:
    meter_instruction = b"" if meter_id is None else encode_meter_instruction(meter_id)
    instructions = meter_instruction + apply_actions(encode_output(port))
    return _build_rule(BEST_EFFORT_TABLE, HOST_ROUTE_PRIORITY, encode_match(eth_dst=mac), instructions)


def compute_best_effort_kbps(capacity_mbps: float, reserved_kbps: int) -> float:
    if capacity_mbps <= 0:
        return MIN_BEST_EFFORT_KBPS
    step_count = int((1 - HEADROOM_SHARE - reserved_kbps / 1000 / capacity_mbps) / RATE_STEP_SHARE + 1e-9)
    return max(step_count * RATE_STEP_SHARE * capacity_mbps * 1000, MIN_BEST_EFFORT_KBPS)


def _build_rule(table: int, priority: int, fields: bytes, instructions: bytes) -> Rule:
    return Rule(table, priority, fields, instructions, COOKIE)


def _build_packet_in_meter(meter_id: int) -> Meter:
    return build_drop_meter(meter_id, PACKET_IN_RATE_KBPS, PACKET_IN_RATE_KBPS)


def _build_packet_in_instructions(meter_id: int) -> bytes:
    return encode_meter_instruction(meter_id) + _SEND_TO_CONTROLLER
