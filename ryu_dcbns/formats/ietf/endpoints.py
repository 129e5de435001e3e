"""Service demarcation points (SDPs): the endpoints of a slice."""

from collections import defaultdict
from collections.abc import Sequence
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from ryu_dcbns.formats.ietf.criteria import Criterion, parse_criterion
from ryu_dcbns.formats.ietf.objectives import check_mtu
from ryu_dcbns.formats.ietf.yang import YangNode, strip_module_prefix
from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.view import NetworkSnapshot

# A connection group's id, and the id of one of its constructs or `None` for all of them.
type Target = tuple[str, str | None]


class VlanCircuit(NamedTuple):
    node: str
    port: str | int
    vlan: str


class TrafficSelector(NamedTuple):
    """`match` is as the first endpoint sends."""

    endpoints: tuple[str | VlanCircuit, ...]
    match: TrafficMatch

    def reversed(self) -> TrafficSelector:
        return TrafficSelector(self.endpoints[::-1], self.match.reversed())

    def list_request_endpoints(self) -> list[str | dict[str, Any]]:
        return [endpoint if isinstance(endpoint, str) else endpoint._asdict() for endpoint in self.endpoints]


def require_admin_up(yang_node: YangNode) -> None:
    status = yang_node.get_container("status")
    status.ignore_keys("oper-status")
    admin_status = status.get_container("admin-status")
    admin_status.ignore_keys("last-change")
    if (state := strip_module_prefix(admin_status.get_value("status") or "admin-up")) != "admin-up":
        yang_node.reject(f"admin-status {state[:100]}", "a slice is up from its creation")


class Sdp:
    def __init__(self, sdp: YangNode, snapshot: NetworkSnapshot) -> None:
        self.yang_node, self._snapshot = sdp, snapshot
        self.is_used = False
        sdp.ignore_keys("geo-location", "ce-mode", "sdp-monitoring")
        sdp.get_container("sdp-peering").ignore_keys("peer-sap-id")  # Informational.
        require_admin_up(sdp)
        self._addresses = sdp.get_values("sdp-ip-address")
        self._node = sdp.get_value("node-id")
        self._port: str | None = None
        self._vlan: str | None = None
        self._read_circuits(sdp.get_container("attachment-circuits").get_entries("attachment-circuit"))
        self.criteria: defaultdict[Target, list[Criterion]] = defaultdict(list)
        for criterion in sdp.get_container("service-match-criteria").get_entries("match-criterion", "index").values():
            group = criterion.require_value("target-connection-group-id")
            self.criteria[group, criterion.get_value("target-connectivity-construct-id")].append(
                parse_criterion(criterion, self._vlan)
            )

    def _read_circuits(self, circuits: dict[str, YangNode]) -> None:
        if len(circuits) > 1:
            self.yang_node.reject("several attachment-circuit entries", "an endpoint has one link")
        for circuit in circuits.values():
            circuit.get_container("sdp-peering").ignore_keys("peer-sap-id")
            require_admin_up(circuit)
            check_mtu(circuit)
            self._node = circuit.get_value("ac-node-id") or self._node
            self._port = circuit.get_value("ac-tp-id")
            tags = circuit.get_container("ac-tags")
            for kind, tag in tags.get_entries("ac-tags" if "ac-tags" in tags else "ac-tag", "tag-type").items():
                value = tag.get_value("tag-type-value") or tag.require_value("value")
                if kind == "vlan-id":
                    self._vlan = value
                else:
                    tags.reject(f"ac-tag {kind[:100]}", "only vlan-id is matched")

    def find_criterion(self, target: Target) -> Criterion:
        criteria = [each for key in {target, (target[0], None)} for each in self.criteria.get(key, ())]
        if len(set(criteria)) > 1:
            self.yang_node.reject("several match-criterion entries for one connection", "a slice has one match")
        return criteria[0] if criteria else Criterion(self._vlan)

    def resolve_endpoint(self, vlan: str | None, matched_host: str | None) -> str | VlanCircuit:
        """Return the circuit with tag `vlan` or, without one, a host's address or a node."""
        self.is_used = True
        if vlan and self._port and self._port.isdecimal():
            return VlanCircuit(self._node or self.yang_node.raise_error("node-id is required"), self._port, vlan)
        address = matched_host or self._parse_address()
        host = self._snapshot.hosts.get(address or "")
        # An unknown `node-id` is the customer's own name for the site.
        if host and self._node in self._snapshot.switch_topology.topology.node_index and self._node != host.node:
            self.yang_node.reject(f"node-id {self._node}", f"{address} is on node {host.node}")
        if vlan and host:
            return VlanCircuit(host.node, host.switch_port.port, vlan)
        if vlan:
            advice = "give ac-tp-id as an OpenFlow port number, or the sdp-ip-address of a known host on the port"
            self.yang_node.reject(f"VLAN {vlan[:60]} without a port", advice)
        elif self._port and not address:
            self.yang_node.reject("ac-tp-id", "name the host on that port with sdp-ip-address, or give a VLAN")
        return address or self._node or self.yang_node.raise_error("node-id or sdp-ip-address is required")

    def _parse_address(self) -> str | None:
        if len(self._addresses) > 1:
            self.yang_node.reject("several sdp-ip-address values", "an endpoint is one host")
        try:
            return str(IPv4Address(self._addresses[0].removesuffix("/32"))) if self._addresses else None
        except ValueError:
            self.yang_node.reject(f"sdp-ip-address {self._addresses[0][:60]}", "a host is named by its IPv4 address")
            return self._addresses[0][:60]


def resolve_selector(sdps: Sequence[Sdp], target: Target) -> TrafficSelector:
    """Combine the match criteria of `sdps`, in the direction from the first."""
    criteria = [sdp.find_criterion(target) for sdp in sdps]
    matches = {
        criterion.match.reversed() if index else criterion.match
        for index, criterion in enumerate(criteria)
        if criterion.match is not None
    }
    hosts = [{criterion.source_host} - {None} for criterion in criteria]
    if len(sdps) == 2:
        for own_hosts, peer in zip(hosts, reversed(criteria), strict=True):
            own_hosts |= {peer.destination_host} - {None}
    elif any(criterion.destination_host for criterion in criteria):
        sdps[0].yang_node.reject("destination-ip-prefix", "a multipoint connection has several destinations")
    if len(matches) > 1 or any(len(stated) > 1 for stated in hosts):
        sdps[-1].yang_node.reject("match-criterion", "it should mirror the other SDPs', since they share the slice")
    endpoints = (
        sdp.resolve_endpoint(criterion.vlan, min(filter(None, stated), default=None))
        for sdp, criterion, stated in zip(sdps, criteria, hosts, strict=True)
    )
    return TrafficSelector(tuple(endpoints), matches.pop() if matches else TrafficMatch())
