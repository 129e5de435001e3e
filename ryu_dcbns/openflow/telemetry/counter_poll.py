"""One read of a connection's meters, rules and endpoint ports from every switch on its route."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from ryu_dcbns.model.connection import Hop, SwitchPort
from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.pipeline.slice_rules import build_arrival_match
from ryu_dcbns.openflow.pipeline.tables import ANTI_SPOOFING_TABLE, CLASSIFIER_TABLE, SITE_TABLE, TAG_SWITCHING_TABLE
from ryu_dcbns.openflow.pipeline.tree_rules import SiteRoute
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.protocol.entries import (
    encode_field,
    encode_match,
    encode_meter_instruction,
    normalize_match,
)
from ryu_dcbns.openflow.protocol.frames import PROBE_SINK_MAC
from ryu_dcbns.openflow.protocol.replies import MeterStats
from ryu_dcbns.openflow.telemetry.counters import Count
from ryu_dcbns.openflow.telemetry.ingress_loss import PortCounts

# A dpid and a meter id.
type MeterKey = tuple[int, int]

_METER_INSTRUCTION_BYTES = len(encode_meter_instruction(0))
_METER_INSTRUCTION_HEADER = encode_meter_instruction(0)[:4]
_PROBE_SINK_FIELD = encode_field("eth_dst", PROBE_SINK_MAC)


class CounterPoll:
    def __init__(self, clock: Callable[[], float], on_done: Callable[[CounterPoll], None]) -> None:
        self._clock, self._on_done = clock, on_done
        self.requested_at = clock()
        # The dpid of each outstanding request.
        self.pending_dpids: list[int] = []
        self.failed_dpids: list[int] = []
        # Each with the time of its reply.
        self.meters: dict[MeterKey, tuple[float, MeterStats]] = {}
        self._meter_keys: list[MeterKey] = []
        self._received_packets: dict[SwitchPort, int] = {}
        self._port_rule_totals: dict[SwitchPort, tuple[int, int]] = {}
        # By dpid, table and what identifies the rules in that table.
        self._rule_counts: defaultdict[tuple[int, int, bytes], Count] = defaultdict(Count)

    def send_requests(
        self, cookie: int, channels: Mapping[int, Channel], meters: Iterable[MeterKey], ports: Iterable[SwitchPort]
    ) -> None:
        """Counters are read in the order in which a packet passes them, except that a port's rules come last."""
        self._meter_keys, ports = list(meters), list(ports)
        for port in ports:
            request = messages.build_port_stats_request(port.port)
            channels[port.dpid].send_request(request, partial(self._handle_port_stats, port))
        requests = [
            *(
                (key[0], messages.build_meter_stats_request(key[1]), partial(self._handle_meter_stats, key))
                for key in self._meter_keys
            ),
            *(
                (dpid, messages.build_flow_stats_request(cookie), partial(self._handle_flow_stats, dpid))
                for dpid in channels
            ),
            *(
                (
                    port.dpid,
                    messages.build_aggregate_stats_request(ANTI_SPOOFING_TABLE, encode_match(in_port=port.port)),
                    partial(self._handle_aggregate_stats, port),
                )
                for port in ports
            ),
        ]
        self.pending_dpids = [dpid for dpid, _, _ in requests]
        for dpid, request, on_part in requests:
            channels[dpid].send_request(request, on_part, partial(self._handle_completion, dpid))

    def get_offered(self, meter: MeterKey) -> Count:
        """Return what the ingress rules have sent to `meter`."""
        return self._rule_counts[meter[0], CLASSIFIER_TABLE, encode_meter_instruction(meter[1])]

    def get_arrived(self, hop: Hop) -> Count:
        """Return what has reached the far end of `hop`, without its VLAN tags."""
        count = self._rule_counts[hop.head.dpid, TAG_SWITCHING_TABLE, build_arrival_match(hop.head.port, hop.tag)]
        return count if hop.is_function else count.subtract_tags()

    def get_routed(self, route: SiteRoute) -> Count:
        """Return what a switch of a tree has sent to `route`, before any receive meter."""
        return self._rule_counts[route.dpid, SITE_TABLE, normalize_match(route.match)]

    def get_port_counts(self, port: SwitchPort) -> PortCounts | None:
        if port in self._received_packets and port in self._port_rule_totals:
            return PortCounts(self._received_packets[port], *self._port_rule_totals[port])
        return None

    def _handle_port_stats(self, port: SwitchPort, body: bytes) -> None:
        if body:
            self._received_packets[port] = replies.parse_rx_packets(body)[0]

    def _handle_aggregate_stats(self, port: SwitchPort, body: bytes) -> None:
        self._port_rule_totals[port] = replies.parse_aggregate_stats(body)

    def _handle_meter_stats(self, key: MeterKey, body: bytes) -> None:
        if body:
            self.meters[key] = (self._clock(), replies.parse_meter_stats(body))

    def _handle_flow_stats(self, dpid: int, body: bytes) -> None:
        for rule, packets, octets in replies.parse_flow_counters(body):
            table = rule.table
            # A member of a sender group is metered in the tag switching table.
            if table != SITE_TABLE and rule.instructions.startswith(_METER_INSTRUCTION_HEADER):
                table, identifier = CLASSIFIER_TABLE, rule.instructions[:_METER_INSTRUCTION_BYTES]
            else:
                # The rule that catches probes before a VLAN endpoint counts them in place of the arrival rule.
                identifier = normalize_match(rule.match).replace(_PROBE_SINK_FIELD, b"")
            key = dpid, table, identifier
            self._rule_counts[key] = self._rule_counts[key].add_count(Count(packets, octets))

    def _handle_completion(self, dpid: int, error: str | None) -> None:
        self.pending_dpids.remove(dpid)
        if error:
            self.failed_dpids.append(dpid)
        if not self.pending_dpids:
            self.failed_dpids += [key[0] for key in self._meter_keys if key not in self.meters]
            self._on_done(self)
