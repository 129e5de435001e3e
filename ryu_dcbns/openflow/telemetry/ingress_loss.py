"""Detects frames that an endpoint's port receives and the switch drops before its first rule. No I/O.

No OpenFlow counter shows an overflow of the socket from which userspace Open vSwitch reads a port. The port's receive
counter still includes those frames, so they are what neither the slice's meter nor the port's other rules account for.
"""

from collections import deque
from typing import NamedTuple

from ryu_dcbns.openflow.telemetry.counters import Reading
from ryu_dcbns.openflow.telemetry.loss import HISTORY_LENGTH, ONGOING_LOSS_RATIO, WINDOW

# A few frames, such as ARP requests for the address pool, match rules that name no port.
MIN_LOST_PACKETS = 30
# An earlier reading says nothing about the time in which the slice had traffic.
MAX_READING_AGE_S = 5.0
# Once the meter admits this share of the slice's rate, frames lost before it are traffic above the rate.
SATURATED_SHARE = 0.9


class PortCounts(NamedTuple):
    received_packets: int
    # Of the rules in the first table that match the port.
    matched_packets: int
    rule_count: int


class _Sample(NamedTuple):
    at: float
    port: PortCounts
    admitted_octets: int
    # Received and not offered to the slice's meter: lost frames and other traffic. It is current.
    unmetered_packets: float
    # Other traffic, from rule counters, which lag by less than a poll interval.
    other_packets: float


class IngressLossCheck:
    def __init__(self, max_loss: float, rate_mbps: float) -> None:
        self._max_loss, self._rate_mbps = max_loss, rate_mbps
        self._samples: deque[_Sample] = deque(maxlen=HISTORY_LENGTH)
        self._previous: Reading | None = None
        # The share of the port's frames that is lost if it violates the SLA; otherwise 0.
        self.violating_share = 0.0
        # Frames seem to be lost, and there are too few readings to tell that from counter lag.
        self.is_suspected = False

    def add_reading(self, reading: Reading, port: PortCounts, *, has_traffic: bool) -> None:
        samples, previous, self._previous = self._samples, self._previous, reading
        if previous and (
            not has_traffic
            or reading.at - previous.at > MAX_READING_AGE_S
            or reading.is_reset_since(previous)
            # A deleted rule takes its count with it.
            or port.rule_count != samples[-1].port.rule_count
            or port.matched_packets < samples[-1].port.matched_packets
        ):
            samples.clear()
        meter = reading.meter
        samples.append(
            _Sample(
                reading.at,
                port,
                meter.octets - meter.dropped_octets,
                port.received_packets - meter.packets,
                port.matched_packets - reading.offered.packets,
            )
        )
        self.violating_share, self.is_suspected = 0.0, False
        if len(samples) < 2 or self._is_saturated():
            return
        recent_share = self._compute_share(samples[-min(len(samples), WINDOW + 1)], samples[-1], samples[-1])
        if len(samples) <= WINDOW:
            self.is_suspected = recent_share > self._max_loss
            return
        # Frames may wait in the socket at one reading, and rule counters may be updated between two requests.
        start = samples[0]._replace(other_packets=min(samples[0].other_packets, samples[1].other_packets))
        shares = [
            self._compute_share(start, samples[end], samples[counted])
            for end, counted in ((-1, -1), (-2, -1), (-3, -2))
        ]
        self.is_suspected = min(shares[:2]) > self._max_loss and recent_share > ONGOING_LOSS_RATIO * shares[0]
        if self.is_suspected and shares[2] > self._max_loss:
            self.violating_share = recent_share

    def _is_saturated(self) -> bool:
        start, end = self._samples[-min(len(self._samples), WINDOW + 1)], self._samples[-1]
        admitted_mbit = (end.admitted_octets - start.admitted_octets) * 8e-6
        return admitted_mbit >= SATURATED_SHARE * self._rate_mbps * (end.at - start.at)

    @staticmethod
    def _compute_share(start: _Sample, end: _Sample, counted: _Sample) -> float:
        """Return the share of frames lost from `start` to `end`, less the other traffic counted until `counted`."""
        lost_packets = end.unmetered_packets - start.unmetered_packets - (counted.other_packets - start.other_packets)
        received_packets = end.port.received_packets - start.port.received_packets
        return lost_packets / received_packets if MIN_LOST_PACKETS <= lost_packets <= received_packets else 0.0
