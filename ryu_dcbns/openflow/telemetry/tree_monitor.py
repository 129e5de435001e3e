"""Monitors a multipoint connection, and gives each site a status of its own.

No counter tells one sender's packets from another's on a shared link, so loss is measured for each direction of each
link, and counts against every site whose traffic may cross it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, override

from ryu_dcbns.model.connection import Connection, Hop
from ryu_dcbns.model.health import DirectionStats, Health
from ryu_dcbns.openflow.discovery.probes import PROBE_BYTES
from ryu_dcbns.openflow.pipeline.bridge_rules import list_bridge_routes
from ryu_dcbns.openflow.pipeline.tree_rules import SiteRoute, list_site_routes
from ryu_dcbns.openflow.telemetry.connection_monitor import ConnectionMonitor, ResultCallback
from ryu_dcbns.openflow.telemetry.context import TelemetryContext
from ryu_dcbns.openflow.telemetry.counter_poll import CounterPoll
from ryu_dcbns.openflow.telemetry.counters import ETHERNET_HEADER_BYTES, VLAN_TAG_BYTES, Reading
from ryu_dcbns.openflow.telemetry.delivery import DeliveryCheck
from ryu_dcbns.openflow.telemetry.loss import WINDOW, LossEstimator
from ryu_dcbns.openflow.telemetry.path_prober import PathProber
from ryu_dcbns.openflow.telemetry.route_counters import RouteCounters
from ryu_dcbns.openflow.telemetry.sender import SenderMonitor
from ryu_dcbns.openflow.telemetry.sla import evaluate_sla

# Up to this many pairs of sites are all probed. With more, the first site's are, which still cross every link.
MAX_PROBED_PAIRS = 10
_FRAME_OVERHEAD_BYTES = ETHERNET_HEADER_BYTES + VLAN_TAG_BYTES


class _ReceiveSample(NamedTuple):
    """Cumulative IP bytes towards one site."""

    at: float
    delivered_octets: float
    dropped_octets: float


class TreeMonitor(ConnectionMonitor):
    def __init__(
        self, context: TelemetryContext, connection: Connection, bound_ms: float | None, on_result: ResultCallback
    ) -> None:
        assert connection.labels
        ends, max_loss = connection.ends, connection.request.max_loss
        sites, dpids = range(len(ends)), [end.switch_port.dpid for end in ends]
        paths = [_find_paths(connection.labels.hops, dpid) for dpid in dpids]
        pairs = [pair for pair in combinations(sites, 2) if not (connection.has_hub and pair[0])]
        self._pairs = pairs if len(pairs) <= MAX_PROBED_PAIRS else pairs[: len(ends) - 1]
        probers = [
            PathProber(context, connection, index, (one, other), paths[one][dpids[other]], None, bound_ms)
            for index, (one, other) in enumerate(self._pairs)
        ]
        self._peers = [
            [peer for peer in sites if peer != site and not (connection.has_hub and site and peer)] for site in sites
        ]
        routes = (list_bridge_routes if connection.is_bridge else list_site_routes)(connection)
        self._counters = RouteCounters(routes, ends)
        self._routes_by_hop: defaultdict[Hop, list[SiteRoute]] = defaultdict(list)
        for route in routes:
            if route.hop:
                self._routes_by_hop[route.hop].append(route)
        self._loss_by_hop = {hop: LossEstimator([hop.link], max_loss) for hop in self._routes_by_hop}
        hops_by_site = [
            dict.fromkeys(hop for peer in self._peers[site] for hop in paths[site][dpids[peer]]) for site in sites
        ]
        senders = [
            SenderMonitor(
                context,
                connection,
                site,
                [*hops],
                LossEstimator([], max_loss, [self._loss_by_hop[hop] for hop in hops]),
            )
            for site, hops in enumerate(hops_by_site)
        ]
        self._receive_samples: list[deque[_ReceiveSample]] = [deque(maxlen=WINDOW + 1) for _ in sites]
        result_ends = [(member.node_id, None) for member in connection.members]
        super().__init__(context, connection, senders, probers, result_ends, on_result)

    @override
    def _add_poll(self, poll: CounterPoll) -> None:
        readings = [sender.build_reading(poll, 0) for sender in self._senders]
        self._counters.add_poll(poll, readings)
        # Every pair is probed equally often.
        probe_count = self.probers[0].probe_count
        paths = [hops for prober in self.probers for hops in prober.hops]
        first_counts = Counter(hops[0] for hops in paths if hops)
        transit_counts = Counter(hop for hops in paths for hop in hops[1:])
        if self.connection.is_bridge:
            # A bridge forwards probes by rules of their own, so they are counted only where they arrive.
            first_counts, transit_counts = first_counts + transit_counts, Counter()
        for hop, routes in self._routes_by_hop.items():
            meter, offered = self._counters.sum_routes(routes)
            reading = Reading(
                poll.requested_at,
                meter,
                offered,
                probe_count * first_counts[hop],
                (poll.get_arrived(hop),),
                transit_probe_count=probe_count * transit_counts[hop],
            )
            self._loss_by_hop[hop].add_reading(reading)
        for site, sender in enumerate(self._senders):
            sender.add_reading(poll, readings[site])
            self._add_receive_sample(poll, site)

    @override
    def _evaluate_results(self) -> list[Health]:
        results = []
        for site, sender in enumerate(self._senders):
            # Between them, the probes from `site` and from the first site reach each of its peers.
            probed = [
                (prober, prober.deliveries[direction])
                for prober, pair in zip(self.probers, self._pairs, strict=True)
                for direction in (0, 1)
                if pair[direction] in (site, 0) and pair[1 - direction] in self._peers[site]
                if pair[direction] == site or len(self._pairs) < len(self._senders)
            ]
            delivery = max((delivery for _, delivery in probed), key=_rank_delivery)
            prober = max((prober for prober, _ in probed), key=_rank_delay)
            health = evaluate_sla([sender.get_checks(delivery)], prober.delay, prober.route)
            results.append(replace(health, reverse=self._compute_receive_stats(site)))
        return results

    def _add_receive_sample(self, poll: CounterPoll, site: int) -> None:
        routes = [route for route in self._counters.routes if route.end_index == site]
        last, _ = self._counters.sum_routes(route for route in routes if route.hop is None)
        total, _ = self._counters.sum_routes(routes)
        inbound = [
            (prober, direction)
            for prober, pair in zip(self.probers, self._pairs, strict=True)
            for direction in (0, 1)
            if pair[1 - direction] == site
        ]
        counted = () if self.connection.is_bridge else inbound
        probe_count = sum(prober.probe_count for prober, direction in counted if prober.hops[direction])
        samples = self._receive_samples[site]
        samples.append(
            _ReceiveSample(
                poll.requested_at,
                last.octets
                - last.dropped_octets
                - _FRAME_OVERHEAD_BYTES * (last.packets - last.dropped_packets)
                - (PROBE_BYTES - ETHERNET_HEADER_BYTES) * probe_count,
                total.dropped_octets - _FRAME_OVERHEAD_BYTES * total.dropped_packets,
            )
        )
        if samples[-1].dropped_octets > samples[0].dropped_octets:
            for prober, direction in counted:
                prober.deliveries[direction].excuse_losses()

    def _compute_receive_stats(self, site: int) -> DirectionStats:
        samples = self._receive_samples[site]
        first, previous, last = samples[0], samples[-min(2, len(samples))], samples[-1]
        if last.at <= previous.at:
            return DirectionStats()

        def compute_mbps(octets: float, start: _ReceiveSample) -> float:
            return round(max(0.0, octets) * 8e-6 / (last.at - start.at), 3)

        return DirectionStats(
            compute_mbps(last.delivered_octets - first.delivered_octets, first),
            compute_mbps(last.dropped_octets - first.dropped_octets, first),
            last_rate_mbps=compute_mbps(last.delivered_octets - previous.delivered_octets, previous),
        )


def _find_paths(hops: Iterable[Hop], root_dpid: int) -> dict[int, list[Hop]]:
    """Return the hops from `root_dpid` to each switch of the tree."""
    hops_by_tail: defaultdict[int, list[Hop]] = defaultdict(list)
    for hop in hops:
        hops_by_tail[hop.tail.dpid].append(hop)
        hops_by_tail[hop.head.dpid].append(hop.reversed())
    paths: dict[int, list[Hop]] = {root_dpid: []}
    queue = deque([root_dpid])
    while queue:
        for hop in hops_by_tail[queue.popleft()]:
            if hop.head.dpid not in paths:
                paths[hop.head.dpid] = [*paths[hop.tail.dpid], hop]
                queue.append(hop.head.dpid)
    return paths


def _rank_delivery(delivery: DeliveryCheck) -> tuple[float, bool, bool]:
    return delivery.violating_loss, not delivery.is_confirmed, delivery.has_recent_loss


def _rank_delay(prober: PathProber) -> tuple[bool, float, bool, float]:
    delay, route = prober.delay, prober.route
    is_slow = delay.get_sustained_increase_ms(route) > route.max_increase_ms
    return is_slow, delay.violating_late_share, bool(route.slow_links), delay.get_rtt_ms() or 0.0
