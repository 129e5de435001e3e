"""Counts what each switch of a tree sends towards its sites.

Open vSwitch counts a packet in every rule on its way through the tables, even if a meter drops it first. The counter of
a route therefore includes what the meters of the switch's own senders have dropped, and no counter says which route
those packets were for. They are subtracted from each, so a route's count is a lower bound, and shows no false loss.
"""

from collections.abc import Iterable, Sequence

from ryu_dcbns.model.connection import Endpoint
from ryu_dcbns.openflow.pipeline.tree_rules import SiteRoute
from ryu_dcbns.openflow.protocol.replies import MeterStats
from ryu_dcbns.openflow.telemetry.counter_poll import CounterPoll
from ryu_dcbns.openflow.telemetry.counters import Count, Reading, count_admitted


class RouteCounters:
    def __init__(self, routes: Sequence[SiteRoute], ends: Sequence[Endpoint]) -> None:
        self.routes = routes
        self._local_senders = {
            route: [
                index
                for index, end in enumerate(ends)
                if end.switch_port.dpid == route.dpid and index != route.end_index
            ]
            for route in routes
        }
        self._rule_counts = dict.fromkeys(routes, Count())
        self._counts = dict(self._rule_counts)
        self._meters: dict[SiteRoute, MeterStats] = {}
        # Each sender's readings at the two previous polls.
        self._earlier_readings: list[Sequence[Reading]] = []

    def add_poll(self, poll: CounterPoll, sender_readings: Sequence[Reading]) -> None:
        earlier = self._earlier_readings or [sender_readings]
        policed_packets = list(map(_count_policed, earlier[0], earlier[-1], sender_readings, strict=True))
        self._earlier_readings = [earlier[-1], sender_readings]
        for route, previous in self._rule_counts.items():
            count = self._rule_counts[route] = poll.get_routed(route)
            packets, octets = count.subtract_count(previous)
            policed = sum(policed_packets[index] for index in self._local_senders[route])
            # A negative difference is a reset, which the readings built from `_counts` must show too.
            share = max(0.0, 1 - policed / packets) if packets > 0 else 1.0
            self._counts[route] = self._counts[route].add_count(Count(share * packets, share * octets))
            self._meters[route] = (
                self._counts[route].to_meter_stats()
                if route.meter_id is None
                else poll.meters[route.dpid, route.meter_id][1]
            )

    def sum_routes(self, routes: Iterable[SiteRoute]) -> tuple[MeterStats, Count]:
        """Return the traffic sent to `routes`, as if it passed one meter, and as their rules count it."""
        meters, counts = zip(*((self._meters[route], self._counts[route]) for route in routes), strict=True)
        return MeterStats(*map(sum, zip(*meters, strict=True))), Count(*map(sum, zip(*counts, strict=True)))


def _count_policed(before_previous: Reading, previous: Reading, reading: Reading) -> float:
    """Return an upper bound on the packets that rules have counted since `previous` and the sender's meter dropped."""
    # Rule counters lag, so they may still be counting the drops of the interval before.
    if reading.meter.dropped_packets == before_previous.meter.dropped_packets:
        return 0.0
    return max(0.0, reading.offered.packets - previous.offered.packets - count_admitted(previous, reading).packets)
