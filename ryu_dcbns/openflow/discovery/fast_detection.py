"""Detects the silent failure of a protected slice's link within a fraction of a second.

A fast-failover group reacts only to a port going down, and discovery's rounds take about 2 s. These links get rounds of
their own. As there, a round counts only once both switches have executed it, so a stall causes no verdict.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.link_state import DiscoveredLink
from ryu_dcbns.openflow.discovery.probes import Probe, ProbeKind, ProbeRegistry
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.protocol.entries import CONTROLLER
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

ROUND_INTERVAL_S, RETRY_INTERVAL_S = 0.03, 0.015
MAX_PROBES_PER_S = 1000
# Consecutive rounds without a probe or any other frame after which a link is down.
DETECT_MULTIPLIER = 6
# After a miss, each round sends this many probes, so that random loss does not last `DETECT_MULTIPLIER` rounds.
RETRY_PROBE_COUNT = 4
# A link that recovers from this many misses is congested. It is left to discovery until it has been stable this long.
CONGESTION_THRESHOLD, STABLE_PERIOD_S = 3, 5.0


@dataclass(slots=True)
class _Direction:
    has_arrival: bool = False
    missed_rounds: int = 0
    # Of the receiving port, at the previous miss.
    received_packets: int | None = None
    # Infinite until the first probe has arrived, which takes the link's delay.
    armed_at: float = float("inf")


class FastLinkDetector:
    def __init__(
        self,
        reconciler: FlowReconciler,
        probes: ProbeRegistry,
        link_by_port: Mapping[SwitchPort, DiscoveredLink],
        on_timeout: Callable[[DiscoveredLink], None],
    ) -> None:
        self._reconciler, self._timers, self._probes = reconciler, reconciler.timers, probes
        self._link_by_port, self._on_timeout = link_by_port, on_timeout
        # These two are keyed by the sending port.
        self._slice_counts: dict[SwitchPort, int] = {}
        self._directions: dict[SwitchPort, _Direction] = {}
        self._probed_ports: list[SwitchPort] = []
        # The switches whose loopback probe of the current round has returned.
        self._responding_dpids: set[int] = set()
        self._round_started_at = self._full_round_at = 0.0
        self._is_running = False

    def count_slice(self, ports: Iterable[SwitchPort], increment: int) -> None:
        """Add `increment` to the number of slices for which each of `ports` is monitored."""
        for port in ports:
            if count := self._slice_counts.pop(port, 0) + increment:
                self._slice_counts[port] = count
        if self._slice_counts and not self._is_running:
            self._is_running = True
            self._timers.schedule(RETRY_INTERVAL_S, self._run_round)

    def handle_probe(self, in_port: SwitchPort, probe: Probe) -> None:
        origin = SwitchPort(probe.origin, probe.detail)
        if origin.port == CONTROLLER:
            if probe.sent_at >= self._round_started_at:
                self._responding_dpids.add(origin.dpid)
        elif (link := self._link_by_port.get(origin)) and link.get_peer(origin) == in_port:
            self._record_arrival(origin)

    def _record_arrival(self, port: SwitchPort) -> None:
        if direction := self._directions.get(port):
            now, is_congested = self._timers.now(), direction.missed_rounds >= CONGESTION_THRESHOLD
            if direction.armed_at == float("inf") or is_congested:
                direction.armed_at = now + STABLE_PERIOD_S * is_congested
            direction.has_arrival, direction.missed_rounds, direction.received_packets = True, 0, None

    def _run_round(self) -> None:
        self._is_running = bool(self._slice_counts)
        if self._is_running:
            self._timers.schedule(RETRY_INTERVAL_S, self._run_round)
        now = self._timers.now()
        for port in self._probed_ports:
            self._evaluate_round(port, now)
        if now >= self._full_round_at or not self._is_running:
            self._directions = {
                port: self._directions.get(port) or _Direction() for port in self._slice_counts if self._is_up(port)
            }
            self._full_round_at = now + max(ROUND_INTERVAL_S, len(self._directions) / MAX_PROBES_PER_S)
            self._probed_ports = list(self._directions)
        else:
            self._probed_ports = [port for port, each in self._directions.items() if self._is_suspect(each, now)]
        self._send_probes(now)

    def _evaluate_round(self, port: SwitchPort, now: float) -> None:
        direction = self._directions[port]
        has_arrival, direction.has_arrival = direction.has_arrival, False
        if has_arrival or direction.armed_at == float("inf") or not self._is_up(port):
            return
        link = self._link_by_port[port]
        if all(end.dpid in self._responding_dpids for end in link.ends):
            direction.missed_rounds += 1
            if direction.missed_rounds >= DETECT_MULTIPLIER and now >= direction.armed_at:
                self._on_timeout(link)

    def _send_probes(self, now: float) -> None:
        self._responding_dpids, self._round_started_at = set(), now
        ports_by_dpid: defaultdict[int, list[int]] = defaultdict(list)
        for port in filter(self._is_up, self._probed_ports):
            peer, is_suspect = self._link_by_port[port].get_peer(port), self._is_suspect(self._directions[port], now)
            ports_by_dpid[port.dpid] += [port.port] * (RETRY_PROBE_COUNT if is_suspect else 1)
            ports_by_dpid.setdefault(peer.dpid, [])
            # A full queue drops probes too, but its link delivers other frames. The reply precedes the loopback.
            if is_suspect and (channel := self._reconciler.get_switch(peer.dpid).channel):
                request = messages.build_port_stats_request(peer.port)
                channel.send_request(request, partial(self._handle_port_stats, port, peer))
        for dpid, ports in ports_by_dpid.items():
            probes = self._probes.build_port_probes(dpid, [*ports, CONTROLLER], ProbeKind.LIVENESS)
            self._reconciler.get_switch(dpid).send(*probes)

    def _handle_port_stats(self, port: SwitchPort, peer: SwitchPort, body: bytes) -> None:
        if body and (direction := self._directions.get(port)) and direction.missed_rounds:
            previous, direction.received_packets = direction.received_packets, replies.parse_rx_packets(body)[0]
            if previous not in (None, direction.received_packets):
                # Userspace Open vSwitch sends on all ports through one socket, so the other direction suffers too.
                self._record_arrival(port)
                self._record_arrival(peer)

    def _is_up(self, port: SwitchPort) -> bool:
        link = self._link_by_port.get(port)
        return link is not None and link.is_up and all(map(self._reconciler.is_up, link.ends))

    @staticmethod
    def _is_suspect(direction: _Direction, now: float) -> bool:
        return direction.missed_rounds > 0 and now >= direction.armed_at
