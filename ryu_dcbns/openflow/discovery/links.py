"""Discovers links with probes, and detects links and switches that stop responding.

Timeouts count probe rounds that the sending switch is known to have executed, not seconds. A busy controller or
switch therefore delays detection and never causes a false one.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.control_latency import ControlLatency
from ryu_dcbns.openflow.discovery.fast_detection import FastLinkDetector
from ryu_dcbns.openflow.discovery.link_state import DiscoveredLink
from ryu_dcbns.openflow.discovery.link_verifier import LinkVerifier
from ryu_dcbns.openflow.discovery.probes import Probe, ProbeKind, ProbeRegistry
from ryu_dcbns.openflow.protocol.entries import CONTROLLER
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.switch import Switch

log = logging.getLogger(__name__)

MIN_ROUND_INTERVAL_S, MAX_ROUND_INTERVAL_S = 0.35, 3.0
MAX_PROBES_PER_S = 2000
# Up to this many links, every link is probed in every round.
SMALL_NETWORK_MAX_LINKS = 100
# In a larger network, a healthy link that carries no slice is probed once in this many rounds.
SWEEP_ROUNDS = 12
# Consecutive rounds without a response after which a link or switch is down.
DETECT_MULTIPLIER = 5
# Consecutive rounds without a response after which a switch's connection is closed.
DISCONNECT_THRESHOLD = 90
# The share of their time that switches may spend on probes.
MAX_DUTY_CYCLE = 0.25
# A new link needs a probe in each direction that is at most this many rounds old, which defeats replay.
MAX_PROBE_AGE_ROUNDS = 3


class LinkDiscovery:
    def __init__(
        self,
        reconciler: FlowReconciler,
        probes: ProbeRegistry,
        has_host: Callable[[SwitchPort], bool],
        slice_ports: Iterable[SwitchPort],
        on_change: Callable[[], None],
    ) -> None:
        """`slice_ports` is a live view of the ports that slices cross."""
        self._reconciler, self._probes, self._clock = reconciler, probes, reconciler.timers.now
        self._has_host, self._slice_ports, self._on_change = has_host, slice_ports, on_change
        self.link_by_port: dict[SwitchPort, DiscoveredLink] = {}
        self._unverified_links: set[DiscoveredLink] = set()
        self._round_interval_s, self._round_count = MIN_ROUND_INTERVAL_S, 0
        # The port numbers probed in the last round.
        self._probed_ports: dict[Switch, list[int]] = {}
        # By sending port: where and when its probe arrived, until the opposite direction is confirmed.
        self._unidirectional_links: dict[SwitchPort, tuple[SwitchPort, float]] = {}
        self.control_latency = ControlLatency()
        self._verifier = LinkVerifier(reconciler, probes)
        self.fast_detector = FastLinkDetector(reconciler, probes, self.link_by_port, self._time_out_link)
        # The switches whose loopback probe has returned in this round.
        self._responding_dpids: set[int] = set()
        self._message_counts: dict[Switch, int] = {}
        self._unanswered_rounds: Counter[Switch] = Counter()
        reconciler.timers.schedule(MIN_ROUND_INTERVAL_S, self._run_round)

    @property
    def discovered_links(self) -> list[DiscoveredLink]:
        return [link for end, link in self.link_by_port.items() if end == link.ends[0]]

    @property
    def is_large_network(self) -> bool:
        return len(self.link_by_port) > 2 * SMALL_NETWORK_MAX_LINKS

    @property
    def has_undiscovered_slice_port(self) -> bool:
        return any(port not in self.link_by_port and self._reconciler.is_up(port) for port in self._slice_ports)

    def is_link_port(self, switch_port: SwitchPort) -> bool:
        return switch_port in self.link_by_port and self.link_by_port[switch_port].is_trusted

    def send_probes(self, switch: Switch, *ports: int) -> None:
        switch.send(*self._probes.build_port_probes(switch.dpid, self._filter_probe_ports(switch, ports)))

    def handle_probe(self, in_port: SwitchPort, probe: Probe) -> None:
        if probe.kind == ProbeKind.LIVENESS:
            self.fast_detector.handle_probe(in_port, probe)
            return
        now = self._clock()
        transit_ms = (now - probe.sent_at) * 1000
        origin = SwitchPort(probe.origin, probe.detail)
        if origin.port == CONTROLLER:
            self.control_latency.add_sample(origin.dpid, probe.sent_at, transit_ms)
            if probe.kind == ProbeKind.PORT:
                self._responding_dpids.add(origin.dpid)
            return
        link = self.link_by_port.get(origin)
        if link and link.is_up:
            if link.get_peer(origin) != in_port:
                return
            if probe.kind == ProbeKind.PORT:
                link.received_counts[origin] += 1
                link.transit_times_ms[origin].append(transit_ms)
            else:
                link.restart_detection(origin)
        elif now - probe.sent_at < MAX_PROBE_AGE_ROUNDS * self._round_interval_s:
            self._advance_handshake(origin, in_port, now)

    def handle_port_down(self, switch_port: SwitchPort) -> None:
        """Take down the link at `switch_port`, which went down or whose switch disconnected."""
        self._unidirectional_links.pop(switch_port, None)
        if link := self.link_by_port.get(switch_port):
            link.mark_port_down()
            self._unverified_links.add(link)
            self._on_change()

    def remove_link(self, switch_port: SwitchPort) -> None:
        if link := self.link_by_port.get(switch_port):
            for end in link.ends:
                del self.link_by_port[end]
            self._unverified_links.discard(link)
            self._on_change()

    def _advance_handshake(self, origin: SwitchPort, in_port: SwitchPort, now: float) -> None:
        """Bring the link up if the opposite direction is confirmed too; otherwise probe that direction."""
        for end in (origin, in_port):
            switch = self._reconciler.get_switch(end.dpid)
            is_in_use = self._has_host(end) or (end in self.link_by_port and self.link_by_port[end].is_up)
            is_ready = switch.is_synchronized and switch.ports_up.get(end.port)
            if origin.dpid == in_port.dpid or is_in_use or not is_ready:
                return
        reverse_port, received_at = self._unidirectional_links.get(in_port, (None, 0.0))
        self._unidirectional_links[origin] = (in_port, now)
        if reverse_port != origin or now - received_at > 2 * MAX_PROBE_AGE_ROUNDS * self._round_interval_s:
            self.send_probes(self._reconciler.get_switch(in_port.dpid), in_port.port)
            return
        link = self.link_by_port.get(origin)
        if link is None or link.get_peer(origin) != in_port:
            self.remove_link(origin)
            self.remove_link(in_port)
            link = self.link_by_port[origin] = self.link_by_port[in_port] = DiscoveredLink(origin, in_port)
        link.mark_up()
        del self._unidirectional_links[origin], self._unidirectional_links[in_port]
        self._unverified_links.add(link)
        self._on_change()

    def _run_round(self) -> None:
        """Evaluate the previous round's probes and send the next."""
        switches = [switch for switch in self._probed_ports if switch.is_synchronized]
        self._round_interval_s = self._compute_round_interval(switches)
        self._reconciler.timers.schedule(self._round_interval_s, self._run_round)
        for switch in switches:
            self._check_switch_liveness(switch)
        probed_ends = [SwitchPort(switch.dpid, port) for switch in switches for port in self._probed_ports[switch]]
        sending_ends = {end for end in probed_ends if end.dpid in self._responding_dpids}
        for link in dict.fromkeys(self.link_by_port[end] for end in probed_ends if end in self.link_by_port):
            self._update_link_state(link, sending_ends)
            (self._unverified_links.add if link.needs_probe else self._unverified_links.discard)(link)
        self._verifier.verify_links(self._unverified_links)
        self._responding_dpids.clear()
        self._probed_ports = self._select_due_ports()
        for switch, ports in self._probed_ports.items():
            assert switch.channel
            self._message_counts[switch] = switch.channel.received_message_count
            # The final probe is a loopback. It confirms that the switch executed the round, and times the channel.
            switch.send(*self._probes.build_port_probes(switch.dpid, [*ports, CONTROLLER]))

    def _select_due_ports(self) -> dict[Switch, list[int]]:
        self._round_count += 1
        period_rounds = SWEEP_ROUNDS if self.is_large_network else 1
        priority_ports: defaultdict[int, list[int]] = defaultdict(list)
        for end in sorted(set(self._slice_ports).union(*(link.ends for link in self._unverified_links))):
            priority_ports[end.dpid].append(end.port)
        due_ports = {}
        for index, switch in enumerate(self._reconciler.switches.values(), start=self._round_count):
            is_swept = index % period_rounds == 0
            is_due = is_swept or switch.dpid in priority_ports or self._unanswered_rounds[switch]
            if switch.is_synchronized and is_due:
                ports = switch.ports_up if is_swept else priority_ports[switch.dpid]
                due_ports[switch] = self._filter_probe_ports(switch, ports)
        return due_ports

    def _compute_round_interval(self, switches: list[Switch]) -> float:
        last_rtts_ms = (self.control_latency.get_last_rtt_ms(switch.dpid) for switch in switches)
        rtts_ms = [rtt_ms for rtt_ms in last_rtts_ms if rtt_ms is not None]
        duty_cycle_interval_s = min(median(rtts_ms or [0.0]) / 1000 / MAX_DUTY_CYCLE, MAX_ROUND_INTERVAL_S)
        probe_count = sum(len(ports) + 1 for ports in self._probed_ports.values())
        return max(MIN_ROUND_INTERVAL_S, probe_count / MAX_PROBES_PER_S, duty_cycle_interval_s)

    def _check_switch_liveness(self, switch: Switch) -> None:
        assert switch.channel
        has_responded = self._message_counts[switch] != switch.channel.received_message_count
        round_count = self._unanswered_rounds[switch] = 0 if has_responded else self._unanswered_rounds[switch] + 1
        if switch.is_responsive != (round_count < DETECT_MULTIPLIER):
            switch.is_responsive = not switch.is_responsive
            log.warning("Switch %s %s", switch.name, switch.problem or "answers again")
            self._on_change()
        if round_count >= DISCONNECT_THRESHOLD:
            switch.channel.transport.abort()

    def _update_link_state(self, link: DiscoveredLink, sending_ends: set[SwitchPort]) -> None:
        if not all(map(self._reconciler.is_up, link.ends)):
            return
        for end in sending_ends.intersection(link.ends):
            link.record_round(end, peer_responded=link.get_peer(end).dpid in self._responding_dpids)
        if max(link.missed_rounds.values()) >= DETECT_MULTIPLIER and not link.is_timed_out:
            self._time_out_link(link)
        elif link.is_up:
            control_rtts_ms = sum(self.control_latency.get_min_rtt_ms(end.dpid) for end in link.ends)
            if link.estimate_delay(control_rtts_ms):
                self._on_change()

    def _time_out_link(self, link: DiscoveredLink) -> None:
        link.mark_timed_out()
        self._on_change()

    def _filter_probe_ports(self, switch: Switch, ports: Iterable[int]) -> list[int]:
        # A known host receives no link probe, so it cannot relay one to fake a link.
        return [
            port for port in ports if switch.ports_up.get(port) and not self._has_host(SwitchPort(switch.dpid, port))
        ]
