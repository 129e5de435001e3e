"""Maintains the entries at the switches where slices' packets enter, in the form that each switch supports."""

import logging
import socket
from collections.abc import Callable, Sequence
from ipaddress import IPv4Network

from ryu_dcbns.model.connection import Connection, SwitchPort
from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.pipeline import nicira_rules
from ryu_dcbns.openflow.pipeline.arp_rules import build_pool_arp_reply_rule
from ryu_dcbns.openflow.pipeline.icmp_errors import build_icmp_error_rules, translate_icmp_error
from ryu_dcbns.openflow.pipeline.ingress_rules import HostIngressBuilder
from ryu_dcbns.openflow.pipeline.sender_groups import Membership, MembershipRules, build_group_entries
from ryu_dcbns.openflow.pipeline.shared_entries import SharedEntries, SwitchEntry
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType, build_slice_meter
from ryu_dcbns.openflow.pipeline.slice_rules import ConnectionEntries
from ryu_dcbns.openflow.pipeline.vlan_rules import build_vlan_rules
from ryu_dcbns.openflow.protocol import messages
from ryu_dcbns.openflow.protocol.entries import Entry, Rule
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.switch import Switch

log = logging.getLogger(__name__)

# OpenFlow does not name the datapath type, but only Open vSwitch's userspace datapath reports this many meters.
USERSPACE_DATAPATH_METER_COUNT = 2**18

type ConnectionRoutes = Sequence[tuple[Connection, ConnectionEntries]]


class IngressManager:
    """`set_slice` only changes the desired state; the caller sends it."""

    def __init__(self, reconciler: FlowReconciler, shared_entries: SharedEntries, pool: IPv4Network) -> None:
        self._reconciler, self._shared_entries = reconciler, shared_entries
        self._membership_rules = MembershipRules(reconciler)
        self._pool_addresses = range(int(pool[0]), int(pool[-1]) + 1)
        self._standard_rules = build_icmp_error_rules(pool)
        self._nicira_rules = [*self._standard_rules, build_pool_arp_reply_rule(pool), *nicira_rules.SWITCH_RULES]
        self._switch_types: dict[int, SwitchType] = {}
        # By the slice's address.
        self._routes_by_slice: dict[str, ConnectionRoutes] = {}
        # The connections that translate addresses.
        self._connections_by_address: dict[str, Connection] = {}

    def configure_switch(self, switch: Switch, on_done: Callable[[Switch], None]) -> None:
        """Probe a newly connected switch for Nicira extensions, set its desired entries, then call `on_done`."""
        channel = switch.channel
        assert channel

        def handle_probe_result(error: str | None) -> None:
            if switch.channel is not channel:
                return
            if error:
                log.info("Switch %s lacks Nicira extensions; it gets standard OpenFlow 1.3 rules", switch.name)
            # Open vSwitch completes each message before it reads the next, and answers a barrier without waiting.
            channel.preserves_order = not error
            self._set_switch_type(switch.dpid, SwitchType.STANDARD if error else _get_ovs_type(switch))
            self._reconciler.flush_changes()
            on_done(switch)

        rule = nicira_rules.CAPABILITY_PROBE_RULE
        stages = [[messages.build_add_message(rule, exists=False)], [messages.build_delete_message(rule)]]
        channel.send_with_barrier(stages, {rule.key}, handle_probe_result)

    def predict_switch_type(self, switch: Switch, channel: Channel) -> None:
        """A standby cannot probe, so it reads the manufacturer. The probe at takeover then rarely rebuilds an entry."""

        def handle_description(body: bytes) -> None:
            if body.startswith(b"Nicira") and switch.dpid not in self._switch_types:
                self._set_switch_type(switch.dpid, _get_ovs_type(switch))
                self._reconciler.flush_changes()

        channel.send_request(messages.SWITCH_DESCRIPTION_REQUEST, handle_description)

    def get_switch_type(self, dpid: int) -> SwitchType:
        return self._switch_types.get(dpid, SwitchType.STANDARD)

    def add_new_function_rules(self, slice_address: str, routes: ConnectionRoutes) -> None:
        """Until `set_slice`, add the rules of those functions of `routes` that no installed route passes."""
        new_rules = [
            (dpid, rule)
            for _, entries in routes
            for dpid, rule in entries.function_rules
            if rule.key not in self._reconciler.get_switch(dpid).desired_entries
        ]
        self._shared_entries.add_entries(slice_address, new_rules)

    def set_slice(self, slice_address: str, routes: ConnectionRoutes) -> None:
        """Direct a slice's traffic into `routes`, in place of any previous ones. Without any, it is removed."""
        had_groups = False
        for connection, _ in self._routes_by_slice.pop(slice_address, ()):
            had_groups = len(connection.ends) > 2
            self._connections_by_address.pop(connection.address, None)
        if routes:
            self._routes_by_slice[slice_address] = routes
        exclusive: dict[int, list[Entry]] = {}
        shared: list[SwitchEntry] = []
        memberships: list[Membership] = []
        for connection, entries in routes:
            self._add_connection(connection, entries, exclusive, shared, memberships)
        self._reconciler.set_desired_entries(("ingress", slice_address), exclusive)
        self._shared_entries.set_entries(slice_address, shared)
        if memberships or had_groups:
            self._membership_rules.set_memberships(slice_address, memberships)

    def _add_connection(
        self,
        connection: Connection,
        entries: ConnectionEntries,
        exclusive: dict[int, list[Entry]],
        shared: list[SwitchEntry],
        memberships: list[Membership],
    ) -> None:
        assert connection.labels
        ends, meter_ids = connection.ends, connection.labels.meter_ids
        if len(ends) == 2 and not ends[0].vlan:
            self._connections_by_address[connection.address] = connection
        is_pool_address = int.from_bytes(socket.inet_aton(connection.address)) in self._pool_addresses
        for index, forwarding in enumerate(entries.ingresses):
            dpid = ends[index].switch_port.dpid
            switch_type = self._switch_types.get(dpid, SwitchType.STANDARD)
            own_entries = exclusive.setdefault(dpid, [])
            own_entries.append(build_slice_meter(meter_ids[index], connection.members[index].send_mbps, switch_type))
            shared_rules: list[Rule] = []
            if ends[index].vlan:
                own_rules, shared_rules = build_vlan_rules(connection, index, forwarding)
                own_entries += own_rules
            else:
                HostIngressBuilder(connection, index, forwarding, switch_type, own_entries, shared_rules).add_rules(
                    is_pool_address
                )
            shared += [(dpid, rule) for rule in shared_rules]
        shared += entries.function_rules
        for dpid, bit in connection.labels.group_bits:
            group_rules, group_memberships = build_group_entries(connection, dpid, bit, entries.ingresses)
            exclusive[dpid] += group_rules
            memberships += group_memberships

    def relay_icmp_error(self, ingress_port: SwitchPort, frame: bytes) -> None:
        """Deliver an ICMP error that one endpoint sent to a slice's address to the other endpoint."""
        if translation := translate_icmp_error(frame, ingress_port, self._connections_by_address.get):
            receiver, translated_frame = translation
            dpid, port = receiver.switch_port
            self._reconciler.get_switch(dpid).send(messages.build_packet_out(translated_frame, port))

    def _set_switch_type(self, dpid: int, switch_type: SwitchType) -> None:
        rules = self._standard_rules if switch_type is SwitchType.STANDARD else self._nicira_rules
        self._reconciler.set_desired_entries(("switch ingress", dpid), {dpid: rules})
        if switch_type is not self.get_switch_type(dpid):
            self._switch_types[dpid] = switch_type
            for address, routes in list(self._routes_by_slice.items()):
                if any(end.switch_port.dpid == dpid for connection, _ in routes for end in connection.ends):
                    self.set_slice(address, routes)


def _get_ovs_type(switch: Switch) -> SwitchType:
    return SwitchType.OVS_USERSPACE if switch.meter_count == USERSPACE_DATAPATH_METER_COUNT else SwitchType.OVS_KERNEL
