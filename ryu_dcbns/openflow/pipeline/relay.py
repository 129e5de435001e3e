"""Delivers the frames that no switch rule forwards: broadcasts, and the first packets of a best-effort flow."""

from functools import partial

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.openflow.discovery.host_search import HostSearch
from ryu_dcbns.openflow.discovery.hosts import HostTable
from ryu_dcbns.openflow.pipeline.best_effort import BestEffortRouter
from ryu_dcbns.openflow.protocol.frames import CONTROLLER_MAC, Frame, is_multicast
from ryu_dcbns.openflow.protocol.messages import build_packet_out
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.timers import Timers

# Applies to searches and to broadcasts separately. Each costs one message per switch.
MAX_MESSAGES_PER_S = 4000
MAX_CACHE_ENTRIES = 8192
LOOP_DETECTION_TIMEOUT_S = 2.0
UNBOUND_MAC_TIMEOUT_S = 60.0
# The length of an unpadded ARP frame. It also covers the IPv4 and UDP headers.
_FRAME_KEY_BYTES = 42


class TokenBucket:
    """Its capacity is one second of `rate_per_s`."""

    def __init__(self, timers: Timers, rate_per_s: float) -> None:
        self._timers, self._rate_per_s = timers, rate_per_s
        self._consumed_tokens, self._updated_at = 0.0, 0.0

    def consume_tokens(self, count: int) -> bool:
        now = self._timers.now()
        self._consumed_tokens = max(0.0, self._consumed_tokens - (now - self._updated_at) * self._rate_per_s)
        self._updated_at = now
        if self._consumed_tokens >= self._rate_per_s:
            return False
        self._consumed_tokens += count
        return True


class _PortCache[Key]:
    """Maps at most `MAX_CACHE_ENTRIES` keys to ports, each for `timeout_s`."""

    def __init__(self, timers: Timers, timeout_s: float) -> None:
        self._timers, self._timeout_s = timers, timeout_s
        self._entries: dict[Key, tuple[SwitchPort, float]] = {}

    def set_port(self, key: Key, switch_port: SwitchPort) -> None:
        self._entries.pop(key, None)
        self._entries[key] = switch_port, self._timers.now() + self._timeout_s
        if len(self._entries) > MAX_CACHE_ENTRIES:
            del self._entries[next(iter(self._entries))]

    def get_port(self, key: Key) -> SwitchPort | None:
        switch_port, expires_at = self._entries.get(key, (None, 0.0))
        return switch_port if self._timers.now() < expires_at else None


class FrameRelay:
    def __init__(
        self, reconciler: FlowReconciler, hosts: HostTable, search: HostSearch, best_effort: BestEffortRouter
    ) -> None:
        self._reconciler, self._hosts, self._search, self._best_effort = reconciler, hosts, search, best_effort
        timers = reconciler.timers
        self._search_tokens = TokenBucket(timers, MAX_MESSAGES_PER_S)
        self._broadcast_tokens = TokenBucket(timers, MAX_MESSAGES_PER_S)
        self._origin_by_broadcast = _PortCache[bytes](timers, LOOP_DETECTION_TIMEOUT_S)
        self._port_by_unbound_mac = _PortCache[str](timers, UNBOUND_MAC_TIMEOUT_S)

    def is_looped_broadcast(self, in_port: SwitchPort, data: bytes) -> bool:
        """Return whether `data` is a relayed broadcast that came back over a link that is not discovered."""
        return self._origin_by_broadcast.get_port(data[:_FRAME_KEY_BYTES]) not in (None, in_port)

    def learn_mac(self, mac: str, switch_port: SwitchPort) -> None:
        """Make `mac` reachable without a binding, as a DHCP client or a host's second interface needs."""
        self._port_by_unbound_mac.set_port(mac, switch_port)

    def find_host(self, ip: str, on_done: partial[None], *, delay_s: float = 0) -> None:
        """As `HostSearch.find_host`, but drop the call if searches exceed their rate limit."""
        if ip in self._hosts.binding_by_ip or (
            not self._search.is_overloaded(ip) and self._search_tokens.consume_tokens(len(self._reconciler.switches))
        ):
            self._search.find_host(ip, on_done, delay_s=delay_s)

    def forward_frame(self, in_port: SwitchPort, frame: Frame, data: bytes) -> None:
        mac = frame.destination_mac
        if is_multicast(mac):
            self.broadcast_frame(in_port, data)
        elif mac in self._hosts.port_by_mac:
            self._deliver_frame(in_port, mac, data)
        elif not self.send_to_unbound_mac(in_port, mac, data) and frame.destination_ip and mac != CONTROLLER_MAC:
            self.find_host(frame.destination_ip, partial(self._deliver_frame, in_port, mac, data))

    def send_to_unbound_mac(self, in_port: SwitchPort, mac: str, data: bytes) -> bool:
        out_port = self._port_by_unbound_mac.get_port(mac)
        if out_port is None or not self._reconciler.is_up(out_port):
            return False
        if out_port != in_port and self._best_effort.is_connected(in_port.dpid, out_port.dpid):
            self.send_frame(out_port, data)
        return True

    def broadcast_frame(self, in_port: SwitchPort, data: bytes) -> None:
        """Send `data` out of every other edge port that is connected to `in_port`, without crossing a link."""
        dpids = self._best_effort.list_connected_switches(in_port.dpid)
        if not self._broadcast_tokens.consume_tokens(len(dpids)):
            return
        self._origin_by_broadcast.set_port(data[:_FRAME_KEY_BYTES], in_port)
        for switch in map(self._reconciler.get_switch, dpids):
            if ports := [port for port in self._search.list_edge_ports(switch) if (switch.dpid, port) != in_port]:
                switch.send(build_packet_out(data, *ports))

    def send_frame(self, out_port: SwitchPort, data: bytes) -> None:
        self._reconciler.get_switch(out_port.dpid).send(build_packet_out(data, out_port.port))

    def _deliver_frame(self, in_port: SwitchPort, mac: str, data: bytes) -> None:
        if self._best_effort.add_route(in_port.dpid, mac) and (out_port := self._hosts.port_by_mac[mac]) != in_port:
            self.send_frame(out_port, data)
