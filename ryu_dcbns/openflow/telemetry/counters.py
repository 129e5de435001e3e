"""The counters of one direction of a slice, and the packet counts derived from two readings of them."""

from typing import NamedTuple

from ryu_dcbns.openflow.discovery.probes import PROBE_BYTES
from ryu_dcbns.openflow.protocol.replies import MeterStats

ETHERNET_HEADER_BYTES, VLAN_TAG_BYTES = 14, 4
# Bounds on the headers that GRO strips from each segment that it merges: UDP, and TCP inside a tunnel.
MIN_SEGMENT_HEADER_BYTES, MAX_SEGMENT_HEADER_BYTES = 42, 128
# GRO never merges frames without payload, so headers are at most this share of a merged frame.
MAX_HEADER_SHARE = 0.9
# A mean frame size below this share of the size at ingress means that GSO buffers were segmented on the way.
SEGMENTED_SIZE_SHARE = 0.75


class Count(NamedTuple):
    """Packets and their Ethernet bytes, without VLAN tags."""

    packets: float = 0
    octets: float = 0

    def add_count(self, other: Count) -> Count:
        return Count(self.packets + other.packets, self.octets + other.octets)

    def subtract_count(self, other: Count) -> Count:
        return Count(self.packets - other.packets, self.octets - other.octets)

    def to_meter_stats(self) -> MeterStats:
        """Return the counters of a meter that has passed all of it."""
        return MeterStats(round(self.packets), round(self.octets), 0, 0)

    def subtract_tags(self) -> Count:
        return Count(self.packets, self.octets - VLAN_TAG_BYTES * self.packets)


class Reading(NamedTuple):
    """Cumulative counters. A meter's are current; Open vSwitch updates a rule's only twice a second."""

    at: float
    meter: MeterStats
    # From the ingress rules, which count before the meter drops.
    offered: Count
    # Probes bypass the ingress rules and the meter, but the hops' rules count them.
    probe_count: int
    # At the far end of each link of the route.
    arrived: tuple[Count, ...]
    # The bytes that the meter adds to each packet for its VLAN tag.
    meter_tag_bytes: int = 0
    # Where counting starts inside the network: the probes that both `offered` and `arrived` include.
    transit_probe_count: int = 0

    def is_reset_since(self, previous: Reading) -> bool:
        """Modifying a meter or reinstalling a rule resets its counters."""
        return any(new < old for new, old in zip(self._list_counts(), previous._list_counts(), strict=True))

    def _list_counts(self) -> list[float]:
        return [*self.meter, self.offered.packets, *(count.packets for count in self.arrived)]


def subtract_meters(start: Reading, end: Reading) -> MeterStats:
    return MeterStats(*(new - old for new, old in zip(end.meter, start.meter, strict=True)))


def count_admitted(start: Reading, end: Reading) -> Count:
    """Return a lower bound on the slice's traffic that passed the meter between two readings."""
    meter, offered = subtract_meters(start, end), end.offered.subtract_count(start.offered)
    passed_packets = meter.packets - meter.dropped_packets
    if passed_packets <= 0 or offered.packets <= 0:
        return Count()
    packets = max(
        0,
        min(passed_packets, offered.packets - meter.dropped_packets, offered.packets * passed_packets / meter.packets),
    )
    if meter.dropped_packets:
        return Count(packets, packets * ((meter.octets - meter.dropped_octets) / passed_packets - end.meter_tag_bytes))
    return Count(packets, packets * offered.octets / offered.packets)


def count_probes(start: Reading, end: Reading) -> Count:
    probe_count = end.probe_count - start.probe_count
    return Count(probe_count, probe_count * PROBE_BYTES)


def count_missing(start: Reading, end: Reading) -> tuple[float, list[float]]:
    """Return the packets sent between two readings, probes included, and how many are missing after each hop."""
    sent = count_admitted(start, end).add_count(count_probes(start, end))
    arrivals = (new.subtract_count(old) for new, old in zip(end.arrived, start.arrived, strict=True))
    return sent.packets, [sent.packets - _normalize_packet_count(arrived, sent) for arrived in arrivals]


def _normalize_packet_count(arrived: Count, sent: Count) -> float:
    """Return `arrived` as a number of packets of the mean size in `sent`.

    The kernel datapath counts a GRO or GSO buffer as one packet. Merging and segmenting change the number of
    packets and of headers but preserve the payload, so payload bytes are compared.
    """
    if not (arrived.packets and sent.packets):
        return arrived.packets
    arrived_size, sent_size = arrived.octets / arrived.packets, sent.octets / sent.packets
    if arrived_size > sent_size > 0:
        header_bytes = min(MAX_SEGMENT_HEADER_BYTES, MAX_HEADER_SHARE * sent_size)
        # Merging explains a shortfall in packets, never a surplus.
        merged_packets = arrived.packets * (arrived_size - header_bytes) / (sent_size - header_bytes)
        return max(arrived.packets, min(merged_packets, sent.packets))
    if MIN_SEGMENT_HEADER_BYTES < arrived_size < SEGMENTED_SIZE_SHARE * sent_size and arrived.packets > sent.packets:
        return arrived.packets * (arrived_size - MIN_SEGMENT_HEADER_BYTES) / (sent_size - MIN_SEGMENT_HEADER_BYTES)
    return arrived.packets
