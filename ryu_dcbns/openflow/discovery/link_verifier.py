"""Distinguishes a congested link from a failed one while its probes are being missed.

A full queue drops probes too. Two checks run within the normal detection time, so they do not extend it: the
receiving port's byte counter, and probe retransmissions.
"""

from collections.abc import Iterable
from functools import partial
from itertools import islice

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.link_state import DiscoveredLink
from ryu_dcbns.openflow.discovery.probes import ProbeKind, ProbeRegistry
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

# More than the LLDP or spanning tree frames that a device in the middle of a failed link sends in one round.
MIN_RECEIVED_BYTES_PER_ROUND = 1000
RETRY_AFTER_ROUNDS = 2
RETRY_INTERVAL_S = 0.015
MAX_RETRIES_PER_INTERVAL = 16


class LinkVerifier:
    def __init__(self, reconciler: FlowReconciler, probes: ProbeRegistry) -> None:
        self._reconciler, self._probes = reconciler, probes
        # By sending port, for each direction that is missing probes. Retransmissions rotate through it.
        self._suspect_links: dict[SwitchPort, DiscoveredLink] = {}
        # By sending port: the last byte count of the receiving port.
        self._received_bytes: dict[SwitchPort, int] = {}
        self._is_retry_scheduled = False

    def verify_links(self, links: Iterable[DiscoveredLink]) -> None:
        """Check those of `links` that are up and missed a probe. Call this once per round."""
        self._suspect_links = {
            end: link for link in links if link.is_up for end in link.ends if link.missed_rounds[end]
        }
        self._received_bytes = {end: count for end, count in self._received_bytes.items() if end in self._suspect_links}
        links_by_receiver: dict[int, dict[SwitchPort, DiscoveredLink]] = {}
        for end, link in self._suspect_links.items():
            links_by_receiver.setdefault(link.get_peer(end).dpid, {})[end] = link
        for dpid, incoming_links in links_by_receiver.items():
            switch = self._reconciler.get_switch(dpid)
            if switch.is_usable and switch.channel:
                switch.channel.send_request(
                    messages.PORT_STATS_REQUEST, partial(self._handle_port_stats, incoming_links)
                )
        if not self._is_retry_scheduled:
            self._retransmit_probes()

    def _handle_port_stats(self, incoming_links: dict[SwitchPort, DiscoveredLink], body: bytes) -> None:
        bytes_by_port = replies.parse_rx_bytes(body)
        for end, link in incoming_links.items():
            if (byte_count := bytes_by_port.get(link.get_peer(end).port)) is None:
                continue
            if byte_count - self._received_bytes.get(end, byte_count) >= MIN_RECEIVED_BYTES_PER_ROUND:
                # Userspace Open vSwitch sends on all ports through one socket, so congestion in one direction
                # also drops the probes of the other.
                for sending_end in link.ends:
                    link.restart_detection(sending_end)
            self._received_bytes[end] = byte_count

    def _retransmit_probes(self) -> None:
        due_ends = (
            end
            for end, link in self._suspect_links.items()
            if link.missed_rounds[end] >= RETRY_AFTER_ROUNDS and link.is_up and self._is_usable(link)
        )
        ends = list(islice(due_ends, MAX_RETRIES_PER_INTERVAL))
        self._is_retry_scheduled = bool(ends)
        if ends:
            self._reconciler.timers.schedule(RETRY_INTERVAL_S, self._retransmit_probes)
        for end in ends:
            self._suspect_links[end] = self._suspect_links.pop(end)
            probes = self._probes.build_port_probes(end.dpid, [end.port], ProbeKind.AUXILIARY)
            self._reconciler.get_switch(end.dpid).send(*probes)

    def _is_usable(self, link: DiscoveredLink) -> bool:
        return all(self._reconciler.get_switch(end.dpid).is_usable for end in link.ends)
