"""Detects drops by the aggregate meters that statistical slices share on the links of a route. No I/O."""

from collections.abc import Mapping

from ryu_dcbns.openflow.protocol.replies import MeterStats
from ryu_dcbns.openflow.telemetry.loss import MAX_HISTORY_LENGTH


class OverloadCheck:
    def __init__(self) -> None:
        self._previous: Mapping[str, MeterStats] = {}
        self._polls_since_drop: dict[str, int] = {}
        # The link whose meter dropped the highest share of its packets in the last interval, and that share.
        self.worst_link: str | None = None
        self.drop_share = 0.0

    def has_dropped(self, link: str, poll_count: int) -> bool:
        """Return whether the meter of `link` dropped packets within the last `poll_count` polls."""
        return self._polls_since_drop.get(link, MAX_HISTORY_LENGTH) < poll_count

    def add_readings(self, meter_by_link: Mapping[str, MeterStats]) -> None:
        self.worst_link, self.drop_share = None, 0.0
        self._polls_since_drop = {link: count + 1 for link, count in self._polls_since_drop.items()}
        for link, meter in meter_by_link.items():
            previous = self._previous.get(link, meter)
            if meter.packets < previous.packets:
                # A change of the meter's rate has reset its counters.
                previous = MeterStats(0, 0, 0, 0)
            packets, dropped_packets = (
                meter.packets - previous.packets,
                meter.dropped_packets - previous.dropped_packets,
            )
            if 0 < dropped_packets <= packets:
                self._polls_since_drop[link] = 0
                if dropped_packets / packets > self.drop_share:
                    self.worst_link, self.drop_share = link, dropped_packets / packets
        self._previous = meter_by_link
