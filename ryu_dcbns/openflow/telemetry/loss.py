"""Estimates the rate and the loss of one direction of a slice from its counters. No I/O.

Switches are not read at the same instant, and Open vSwitch updates a rule's counters only twice a second. Packets
can therefore be missing in one reading and present in the next, so only a deficit that persists counts as loss.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import median
from typing import NamedTuple

from ryu_dcbns.model.health import DirectionStats, HopCount
from ryu_dcbns.model.request import DEFAULT_MAX_LOSS
from ryu_dcbns.openflow.discovery.probes import PROBE_BYTES
from ryu_dcbns.openflow.telemetry.counters import (
    ETHERNET_HEADER_BYTES,
    Reading,
    count_admitted,
    count_missing,
    count_probes,
    subtract_meters,
)

LOSS_DIGITS = 6
# The number of intervals over which rates are averaged and loss must persist.
WINDOW = 3
MIN_PACKETS_PER_INTERVAL = 50
# The number of readings in which intermittent loss is measured. A lower `max_loss` needs more to exceed the skew.
HISTORY_LENGTH, MAX_HISTORY_LENGTH = 12, 300
# Counter skew: probes that are sent but not yet counted, and the traffic of this many seconds.
SKEW_PACKETS, SKEW_S = 5, 0.02
RULE_COUNTER_LAG_S = 0.5
# Loss in the history has ended once the last `WINDOW` intervals show less than this fraction of it.
ONGOING_LOSS_RATIO = 0.25
# A link is a black hole if less than this share of the bytes arrives, out of at least this many packets.
BLACKHOLE_DELIVERY_SHARE, BLACKHOLE_MIN_PACKETS = 0.25, 2


class _Interval(NamedTuple):
    sent_packets: float
    # The share of `sent_packets` that is missing after each hop.
    missing_shares: list[float]


class LossEstimator:
    def __init__(self, links: Sequence[str], max_loss: float, downstream: Sequence[LossEstimator] = ()) -> None:
        """`downstream` estimators cover later links, where counting restarts. They get each reading first."""
        self.links, self.max_loss, self._downstream = links, max_loss, downstream
        # `lossy_link` is set only if the loss violates the SLA.
        self.stats = DirectionStats()
        self._is_strict = max_loss < DEFAULT_MAX_LOSS
        self.history_length = max(HISTORY_LENGTH, int(2 * SKEW_S / max(max_loss, 2 * SKEW_S / MAX_HISTORY_LENGTH)))
        self._readings: deque[Reading] = deque(maxlen=self.history_length)
        self._interval_start: Reading | None = None
        self._intervals: deque[_Interval] = deque(maxlen=WINDOW)

    @property
    def has_full_window(self) -> bool:
        return len(self._readings) > WINDOW

    @property
    def has_traffic(self) -> bool:
        return bool(self._readings) and self._readings[-1].meter.packets > self._window_start.meter.packets

    @property
    def has_admitted_traffic(self) -> bool:
        if not self._readings:
            return False
        meter = subtract_meters(self._window_start, self._readings[-1])
        return meter.packets > meter.dropped_packets

    @property
    def is_confirmed_lossless(self) -> bool:
        """Requires an interval that just ended: under light traffic, an older one may predate a fault."""
        if not all(estimator.is_confirmed_lossless for estimator in self._downstream):
            return False
        if not self.links:
            return bool(self._downstream)
        if len(self._intervals) < WINDOW or self._interval_start is not self._readings[-1]:
            return False
        shares = [interval.missing_shares[-1] for interval in self._intervals]
        return max(shares[-1], median(shares)) <= max(self.max_loss, DEFAULT_MAX_LOSS)

    @property
    def _window_start(self) -> Reading:
        return self._readings[-min(len(self._readings), WINDOW + 1)]

    def add_reading(self, reading: Reading) -> None:
        if self._readings and reading.is_reset_since(self._readings[-1]):
            self._readings.clear()
        self._readings.append(reading)
        if not self.has_traffic or self._interval_start is None:
            self._interval_start = reading
            self._intervals.clear()
        elif self.links:
            sent_packets, missing = count_missing(self._interval_start, reading)
            if sent_packets >= MIN_PACKETS_PER_INTERVAL:
                self._intervals.append(_Interval(sent_packets, [packets / sent_packets for packets in missing]))
                self._interval_start = reading
        self.stats = self._add_downstream_stats(self._compute_stats()) if self._downstream else self._compute_stats()

    def _add_downstream_stats(self, stats: DirectionStats) -> DirectionStats:
        parts = [stats, *(estimator.stats for estimator in self._downstream)]
        worst = max(parts, key=lambda part: (bool(part.lossy_link), part.loss)) if self.has_traffic else stats
        hops = tuple(hop for part in parts for hop in part.hops)
        return replace(stats, loss=worst.loss, lossy_link=worst.lossy_link, hops=hops)

    def _compute_stats(self) -> DirectionStats:
        last = self._readings[-1]
        rate_mbps, over_rate_mbps = _compute_rates_mbps(self._window_start, last)
        last_rate_mbps, _ = _compute_rates_mbps(self._readings[-min(2, len(self._readings))], last)
        violating_shares = shares = None
        if self.links and self.has_traffic:
            violating_shares = self._find_blackhole() or self._find_sustained_loss()
            shares = violating_shares or self._find_persistent_deficit()
            if self._is_strict:
                # Counter skew exceeds so low a bound in any one interval, so it applies to the whole history.
                violating_shares = shares
            if violating_shares and violating_shares[-1] <= self.max_loss:
                violating_shares = None
        missing = [0.0, *(max(0.0, share) for share in shares or [0.0] * len(self.links))]
        hops = tuple(
            HopCount(
                link,
                max(0, round(arrived.packets) - last.probe_count - last.transit_probe_count),
                round(max(0.0, missing[index + 1] - missing[index]), LOSS_DIGITS),
            )
            for index, (link, arrived) in enumerate(zip(self.links, last.arrived, strict=True))
        )
        lossy_link = max(hops, key=lambda hop: hop.loss).link if violating_shares else None
        loss = round(missing[-1], LOSS_DIGITS)
        return DirectionStats(rate_mbps, over_rate_mbps, loss, lossy_link, hops, last_rate_mbps)

    # Each of the following returns the share of packets missing after each hop, or None if it finds no loss.

    def _find_sustained_loss(self) -> list[float] | None:
        """Find loss above `max_loss`, and above the skew of one interval, in each of `WINDOW` consecutive intervals."""
        intervals, threshold = self._intervals, max(self.max_loss, DEFAULT_MAX_LOSS)
        if len(intervals) < WINDOW or any(shares[-1] <= threshold for _, shares in intervals):
            return None
        if sum(sent_packets * shares[-1] for sent_packets, shares in intervals) <= SKEW_PACKETS:
            return None
        return [median(shares) for shares in zip(*(shares for _, shares in intervals), strict=True)]

    def _find_blackhole(self) -> list[float] | None:
        """Find a hop that passes almost none of the slice's bytes. This needs only a few packets."""
        *earlier, previous, last = self._readings
        for start in (earlier[-WINDOW:][0], earlier[0]) if earlier else ():
            # Traffic admitted before the previous reading has had time to be counted at every hop.
            admitted = count_admitted(start, previous)
            if admitted.packets < BLACKHOLE_MIN_PACKETS or not admitted.octets:
                continue
            probe_octets = count_probes(start, last).octets
            delivered = [
                max(0.0, new.octets - old.octets - probe_octets)
                for new, old in zip(last.arrived, start.arrived, strict=True)
            ]
            if delivered[-1] + SKEW_PACKETS * PROBE_BYTES < BLACKHOLE_DELIVERY_SHARE * admitted.octets:
                return [1 - octets / admitted.octets for octets in delivered]
        return None

    def _find_persistent_deficit(self) -> list[float] | None:
        """Find packets that are missing between each of the oldest readings and each of the newest."""
        readings = list(self._readings)
        if len(readings) < 2 * WINDOW:
            return None
        estimates = []
        for start, end in product(readings[:WINDOW], readings[-WINDOW:]):
            sent_packets, missing = count_missing(start, end)
            # Rule counters include the packets that the meter drops, and lag behind the meter's own.
            skew = sent_packets * SKEW_S + subtract_meters(start, end).dropped_packets * RULE_COUNTER_LAG_S
            if end.at <= start.at or missing[-1] <= SKEW_PACKETS + skew / (end.at - start.at):
                return None
            estimates.append([packets / sent_packets for packets in missing])
        shares = [median(hop_shares) for hop_shares in zip(*estimates, strict=True)]
        if self._is_strict:
            return shares
        sent_packets, missing = count_missing(self._window_start, readings[-1])
        return shares if missing[-1] > ONGOING_LOSS_RATIO * shares[-1] * sent_packets else None


def _compute_rates_mbps(start: Reading, end: Reading) -> tuple[float, float]:
    """Return the rates of IP bytes that the meter admitted and dropped."""
    if end.at <= start.at:
        return 0.0, 0.0
    meter = subtract_meters(start, end)
    offered_mbps, dropped_mbps = (
        (octets - (ETHERNET_HEADER_BYTES + end.meter_tag_bytes) * packets) * 8e-6 / (end.at - start.at)
        for packets, octets in (meter[:2], meter[2:])
    )
    return round(offered_mbps - dropped_mbps, 3), round(dropped_mbps, 3)
