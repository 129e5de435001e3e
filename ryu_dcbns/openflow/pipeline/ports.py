"""Maintains each port's anti-spoofing rules and meters, given its link or hosts and the slices' reservations."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Mapping

from ryu_dcbns.model.connection import Connection, SwitchPort
from ryu_dcbns.model.pool import IdAllocator, IdsExhaustedError
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.openflow.discovery.hosts import HostTable
from ryu_dcbns.openflow.discovery.links import LinkDiscovery
from ryu_dcbns.openflow.pipeline import tables
from ryu_dcbns.openflow.pipeline.tree_rules import compute_hose_kbps
from ryu_dcbns.openflow.protocol.entries import Entry
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

log = logging.getLogger(__name__)


class PortRules:
    """Methods only change the desired state; the caller sends it."""

    def __init__(
        self, reconciler: FlowReconciler, links: LinkDiscovery, hosts: HostTable, reserved_kbps: dict[SwitchPort, int]
    ) -> None:
        self._reconciler, self._links, self._hosts, self._reserved_kbps = reconciler, links, hosts, reserved_kbps
        self._meter_allocators: defaultdict[int, IdAllocator] = defaultdict(IdAllocator)
        self._port_meters: dict[SwitchPort, int] = {}
        self._capacity_mbps: dict[SwitchPort, float] = {}
        self._best_effort_kbps: dict[SwitchPort, float] = {}
        self._host_link_mbps: dict[SwitchPort, float] = {}
        # The ingress meter, then the egress meter.
        self._host_link_meters: dict[SwitchPort, tuple[int, int]] = {}
        # What each endpoint's port may send and receive.
        self._host_reserved_kbps: dict[SwitchPort, tuple[int, int]] = {}
        # The part of `reserved_kbps` that statistical slices have booked.
        self._statistical_kbps: dict[SwitchPort, int] = {}
        self._statistical_meters: dict[SwitchPort, int] = {}

    def has_slice_endpoint(self, switch_port: SwitchPort) -> bool:
        return switch_port in self._host_reserved_kbps

    def get_host_egress_meter(self, switch_port: SwitchPort) -> int | None:
        return self._host_link_meters[switch_port][1] if switch_port in self._host_link_mbps else None

    def get_statistical_meter(self, switch_port: SwitchPort) -> int | None:
        """Return the meter that limits all statistical slices that leave by `switch_port`, if there are any."""
        return self._statistical_meters.get(switch_port) if switch_port in self._statistical_kbps else None

    def set_host_link_rates(self, rate_mbps_by_port: Mapping[SwitchPort, float]) -> None:
        """A port without a host keeps its meters: deleting one would delete the rules that use it."""
        for switch_port in self._host_link_mbps.keys() - rate_mbps_by_port.keys():
            if switch_port in self._hosts.bindings_by_port or self._links.is_link_port(switch_port):
                del self._host_link_mbps[switch_port]
                self._reconciler.set_desired_entries(("host link", switch_port), {})
        for switch_port, rate_mbps in rate_mbps_by_port.items():
            if self._host_link_mbps.get(switch_port) != rate_mbps and self._allocate_host_link_meters(switch_port):
                self._host_link_mbps[switch_port] = rate_mbps
                self._update_host_link(switch_port)

    def _allocate_host_link_meters(self, switch_port: SwitchPort) -> bool:
        if switch_port in self._host_link_meters:
            return True
        try:
            ingress, egress = (self._allocate_extra_meter(switch_port, offset) for offset in (0, 1))
        except IdsExhaustedError:
            name = self._reconciler.get_switch(switch_port.dpid).name
            log.warning("Switch %s has too few meters to limit best effort on port %d", name, switch_port.port)
            return False
        self._host_link_meters[switch_port] = ingress, egress
        return True

    def _allocate_extra_meter(self, switch_port: SwitchPort, offset: int) -> int:
        switch = self._reconciler.get_switch(switch_port.dpid)
        # The lowest ids are left for the meter that each port needs.
        meter_ids = switch.meter_ids.ports[tables.SWITCH_METER_COUNT + len(switch.ports_up) :]
        return self._meter_allocators[switch_port.dpid].allocate_id(meter_ids, -2 * switch_port.port + offset)

    def _update_host_link(self, switch_port: SwitchPort) -> None:
        rates_kbps = [
            tables.compute_best_effort_kbps(self._host_link_mbps[switch_port], reserved_kbps)
            for reserved_kbps in self._host_reserved_kbps.get(switch_port, (0, 0))
        ]
        entries = tables.build_host_link_entries(switch_port.port, self._host_link_meters[switch_port], rates_kbps)
        self._reconciler.set_desired_entries(("host link", switch_port), {switch_port.dpid: entries})

    def get_port_meter(self, switch_port: SwitchPort) -> int:
        """Return the meter that limits best effort on a link port, or packet-ins on a host port."""
        if switch_port not in self._port_meters:
            meter_ids = self._reconciler.get_switch(switch_port.dpid).meter_ids.ports[tables.SWITCH_METER_COUNT :]
            # The id follows from the port number, so that after a restart it matches the meter on the switch.
            self._port_meters[switch_port] = self._meter_allocators[switch_port.dpid].allocate_id(
                meter_ids, switch_port.port
            )
        return self._port_meters[switch_port]

    def set_topology(self, switch_topology: SwitchTopology) -> None:
        capacities_mbps = switch_topology.topology.bandwidth_mbps.tolist()
        for link, capacity_mbps in zip(switch_topology.topology.link_ids, capacities_mbps, strict=True):
            self._capacity_mbps.update(dict.fromkeys(switch_topology.link_ports[link], capacity_mbps))
        for switch_port in [*self._capacity_mbps]:
            if not self._links.is_link_port(switch_port):
                del self._capacity_mbps[switch_port]
            self.update_port(switch_port)

    def replace_reservation(self, old: Connection | None, new: Connection | None) -> None:
        """Give the rates of `old` back to best effort, and take those of `new`, on all their links."""
        changed_ports = self._add_rates(old, -1) if old else []
        if new:
            changed_ports += self._add_rates(new, 1)
        for switch_port in changed_ports:
            if switch_port in self._host_link_mbps:
                self._update_host_link(switch_port)
            if switch_port in self._capacity_mbps:
                self.update_port(switch_port)
            elif switch_port in self._statistical_meters:
                self._update_statistical_meter(switch_port)

    def _add_rates(self, connection: Connection, sign: int) -> list[SwitchPort]:
        """Return the ports whose meters may need another rate."""
        rates = _list_egress_kbps(connection)
        is_statistical = connection.request.availability < 1
        for totals in (self._reserved_kbps, self._statistical_kbps) if is_statistical else (self._reserved_kbps,):
            for switch_port, kbps in rates:
                if total_kbps := totals.pop(switch_port, 0) + sign * kbps:
                    totals[switch_port] = total_kbps
        changed_ports = [switch_port for switch_port, _ in rates]
        for end, (_, send_mbps, receive_mbps) in zip(connection.ends, connection.members, strict=True):
            send_kbps, receive_kbps = self._host_reserved_kbps.pop(end.switch_port, (0, 0))
            if send_kbps := send_kbps + sign * round(send_mbps * 1000):
                self._host_reserved_kbps[end.switch_port] = send_kbps, receive_kbps + sign * round(receive_mbps * 1000)
            if end.switch_port in self._host_link_mbps:
                changed_ports.append(end.switch_port)
        return changed_ports

    def _update_statistical_meter(self, switch_port: SwitchPort) -> None:
        """Limit statistical slices to what hard slices leave. While the link is undiscovered, the last limit stays."""
        dpid, port = switch_port
        if switch_port not in self._statistical_kbps:
            self._reconciler.set_desired_entries(("statistical", switch_port), {})
        elif switch_port in self._capacity_mbps:
            if switch_port not in self._statistical_meters:
                try:
                    self._statistical_meters[switch_port] = self._allocate_extra_meter(switch_port, 0)
                except IdsExhaustedError:
                    name = self._reconciler.get_switch(dpid).name
                    log.warning("Switch %s has too few meters to carry statistical slices on port %d", name, port)
                    return
            hard_kbps = self._reserved_kbps[switch_port] - self._statistical_kbps[switch_port]
            kbps = tables.compute_best_effort_kbps(self._capacity_mbps[switch_port], hard_kbps)
            entries = tables.build_statistical_entries(port, self._statistical_meters[switch_port], kbps)
            self._reconciler.set_desired_entries(("statistical", switch_port), {dpid: entries})

    def update_port(self, switch_port: SwitchPort) -> None:
        if switch_port in self._statistical_kbps or switch_port in self._statistical_meters:
            self._update_statistical_meter(switch_port)
        dpid, port = switch_port
        kbps, previous_kbps = None, self._best_effort_kbps.get(switch_port)
        if switch_port in self._capacity_mbps and switch_port not in self._hosts.bindings_by_port:
            kbps = tables.compute_best_effort_kbps(
                self._capacity_mbps[switch_port], self._reserved_kbps.get(switch_port, 0)
            )
            if previous_kbps is not None:
                if kbps != previous_kbps:
                    self._best_effort_kbps[switch_port] = kbps
                    meter = tables.build_best_effort_meter(self._port_meters[switch_port], kbps)
                    self._reconciler.set_desired_entries(("port meter", switch_port), {dpid: [meter]})
                return
        self._best_effort_kbps.pop(switch_port, None)
        entries: list[Entry] = []
        # A switch that runs out of port meters is already reported as unusable.
        with contextlib.suppress(IdsExhaustedError):
            if kbps is not None:
                first_meter_id = self._reconciler.get_switch(dpid).meter_ids.ports.start
                entries = tables.build_link_port_entries(port, self.get_port_meter(switch_port), kbps, first_meter_id)
                self._best_effort_kbps[switch_port] = kbps
            elif bindings := self._hosts.bindings_by_port.get(switch_port):
                addresses = [(binding.mac, binding.ip) for binding in bindings.values()]
                entries = tables.build_host_port_entries(port, self.get_port_meter(switch_port), addresses)
        # The meter comes first, and has its own owner because its rate changes with every few slices.
        for owner, owned_entries in (("port meter", entries[:1]), ("port", entries[1:])):
            self._reconciler.set_desired_entries((owner, switch_port), {dpid: owned_entries} if entries else {})


def _list_egress_kbps(connection: Connection) -> list[tuple[SwitchPort, int]]:
    """Return the most that `connection` sends out of each link port, with an item for each crossing."""
    assert connection.labels
    if len(connection.ends) > 2:
        return [(port, kbps) for hop, kbps in compute_hose_kbps(connection) for port in (hop.tail, hop.head)]
    _, forward_mbps, reverse_mbps = connection.members[0]
    forward_kbps, reverse_kbps, rates = round(forward_mbps * 1000), round(reverse_mbps * 1000), []
    for primary, backup in connection.labels.segments:
        for _, tail, head, tag, return_tag in primary + backup:
            if return_tag:
                # Crankback sends each direction's packets both ways.
                rates += [(port, max(forward_kbps, reverse_kbps)) for port in (tail, head)]
            elif tag:
                rates += (tail, forward_kbps), (head, reverse_kbps)
    return rates
