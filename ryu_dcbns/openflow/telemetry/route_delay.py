"""Summarises link discovery's delay measurements for one slice's route."""

from collections.abc import Sequence
from statistics import median

from ryu_dcbns.model.connection import Hop
from ryu_dcbns.model.embedding import compute_rtt_ms
from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.telemetry.delay import RouteDelay, RttSample

# An increase that most links share is attributed to CPU load, up to this much per link.
MAX_COMMON_INCREASE_MS = 2.0


class RouteDelayReader:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery, self._links = discovery, discovery.links
        self._common_increase_ms = 0.0

    def update_common_increase(self) -> None:
        increases_ms = [link.delay_increase_ms for link in self._links.discovered_links]
        self._common_increase_ms = min(median(increases_ms or [0.0]), MAX_COMMON_INCREASE_MS)

    def build_rtt_sample(self, sent_at: float, transit_ms: float, endpoint_dpids: Sequence[int]) -> RttSample:
        """Subtract the control channels from `transit_ms`, the sum of the transit times of a pair of probes."""
        find_rtt_ms = self._links.control_latency.find_concurrent_rtt_ms
        concurrent_ms = [rtt_ms for dpid in endpoint_dpids if (rtt_ms := find_rtt_ms(dpid, sent_at)) is not None]
        is_complete = len(concurrent_ms) == len(endpoint_dpids)
        return RttSample(
            max(0.0, transit_ms - self._get_control_rtt_ms(endpoint_dpids)),
            transit_ms - 2 * max(concurrent_ms) if is_complete else None,
        )

    def compute_planned_rtt_ms(self, hops: Sequence[Hop]) -> float:
        topology = self._discovery.snapshot.switch_topology.topology
        return compute_rtt_ms(topology, [hop.link for hop in hops if hop.link in topology.link_index])

    def read_route_delay(self, plan: RouteDelay, hops: Sequence[Hop], endpoint_dpids: Sequence[int]) -> RouteDelay:
        """Return the planned round trip and the bound of `plan`, with the current measurements."""
        links = [(hop.link, link) for hop in hops if (link := self._links.link_by_port.get(hop.tail))]
        min_delays_ms = [link.min_delay_ms for _, link in links if link.min_delay_ms is not None]
        # Link probes do not cover the hosts' links. A host's reply takes about as long as a control round trip.
        baseline_ms = 2 * sum(min_delays_ms) + self._get_control_rtt_ms(endpoint_dpids)
        common_ms = self._common_increase_ms
        route = RouteDelay(
            planned_ms=plan.planned_ms,
            bound_ms=plan.bound_ms,
            baseline_ms=baseline_ms if len(min_delays_ms) == len(hops) else float("inf"),
            common_increase_ms=2 * len(hops) * common_ms,
            stall_margin_ms=sum(map(self._links.control_latency.estimate_stall_ms, endpoint_dpids)),
        )
        slow_links = (name for name, link in links if link.delay_increase_ms - common_ms > link.resolution_ms)
        jittery_links = (name for name, link in links if link.jitter_ms > route.max_increase_ms)
        return route._replace(
            slow_links=tuple(dict.fromkeys(slow_links)), jittery_links=tuple(dict.fromkeys(jittery_links))
        )

    def _get_control_rtt_ms(self, dpids: Sequence[int]) -> float:
        return sum(map(self._links.control_latency.get_min_rtt_ms, dpids))
