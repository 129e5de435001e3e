"""Builds a slice's entries before a baseline is timed, so that its time does not include building them."""

from ipaddress import IPv4Address
from itertools import count, pairwise

from mininet_topos.plan import LabPlan
from ryu_dcbns.model.connection import ConnectionLabels, Endpoint, Hop, SegmentHops, SwitchPort
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import VLAN_IDS
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import DESTINATION, SOURCE, compile_request
from ryu_dcbns.openflow.pipeline.ingress_rules import HostIngressBuilder
from ryu_dcbns.openflow.pipeline.slice_meters import SwitchType, build_slice_meter
from ryu_dcbns.openflow.pipeline.slice_rules import build_path_entries
from ryu_dcbns.openflow.protocol.entries import Entry

FIRST_METER_ID = 60_000
FIRST_ADDRESS = IPv4Address("10.201.0.0")

EntriesByDpid = dict[int, list[Entry]]


class EntryBuilder:
    def __init__(self, plan: LabPlan) -> None:
        self._plan, self._allocation_ids = plan, count(1)
        self._hop_by_nodes = {
            (tail.node, head.node): Hop(
                link.id, self._get_port(tail.node, tail.number), self._get_port(head.node, head.number), 0
            )
            for link in plan.links.values()
            for tail, head in (link.ends, link.ends[::-1])
        }

    def build_entries(self, request: SliceRequest, route: list[str]) -> EntriesByDpid:
        """Return the meters, classify rules and hop rules. The controller also installs ARP and fragment rules."""
        allocation_id = next(self._allocation_ids)
        tag, meter_id = VLAN_IDS[allocation_id % len(VLAN_IDS)], FIRST_METER_ID + 2 * allocation_id
        hops = tuple(self._hop_by_nodes[nodes]._replace(tag=tag) for nodes in pairwise(route))
        labels = ConnectionLabels(allocation_id, (meter_id, meter_id + 1), (SegmentHops(hops),) if hops else ())
        hosts = {
            SOURCE: self._get_endpoint(str(request.source)),
            DESTINATION: self._get_endpoint(str(request.destination)),
        }
        slice_ = Slice("", compile_request(request), str(FIRST_ADDRESS + allocation_id), 0, hosts, allocation=(labels,))
        (connection,) = slice_.list_connections()
        entries, ingresses, _ = build_path_entries(connection)
        for index, forwarding in enumerate(ingresses):
            own_entries = entries.setdefault(connection.ends[index].switch_port.dpid, [])
            own_entries.append(build_slice_meter(meter_id + index, request.bandwidth_mbps, SwitchType.STANDARD))
            HostIngressBuilder(connection, index, forwarding, SwitchType.STANDARD, own_entries, []).add_rules(True)
        return entries

    def _get_port(self, node: str, port: int) -> SwitchPort:
        return SwitchPort(self._plan.switches[node].dpid, port)

    def _get_endpoint(self, name: str) -> Endpoint:
        host = self._plan.hosts[name]
        switch_port = self._get_port(host.port.node, host.port.number)
        return Endpoint(name, host.ip, host.mac, host.port.node, switch_port, host.role)
