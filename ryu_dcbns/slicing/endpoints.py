"""Resolves the endpoint names of a request to hosts."""

import difflib
import re
from collections.abc import Mapping
from ipaddress import AddressValueError, IPv4Address

from ryu_dcbns.model.classifier import VlanEndpoint
from ryu_dcbns.model.connection import Endpoint, SwitchPort
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Host, Network
from ryu_dcbns.model.spec import SOURCE, SliceSpec
from ryu_dcbns.model.view import NetworkSnapshot, SwitchTopology
from ryu_dcbns.slicing.connection_checks import check_connections
from ryu_dcbns.slicing.restrictions import describe_unknown_element

_MAC = re.compile(r"([0-9a-fA-F]{2}[:-]){5}[0-9a-fA-F]{2}")


class EndpointResolver:
    """Without `is_live`, as in simulation, an endpoint may be a node with no host, or be left out."""

    def __init__(self, network: Network, is_live: bool) -> None:
        self._is_live = is_live
        self.set_network(network)

    def set_network(self, network: Network) -> None:
        self._configured_hosts: Mapping[str, Host] = {
            name: host for host in network.hosts for name in (host.id, host.ip, host.mac) if name
        }

    def resolve_hosts(self, spec: SliceSpec, snapshot: NetworkSnapshot) -> dict[str, Endpoint]:
        """Return the hosts of `spec`, by endpoint id."""
        request, hosts = spec.request, {}
        if self._is_live and request.is_chain and SOURCE not in spec.endpoints:
            raise InvalidInputError("source is required: a live slice starts at a host")
        for field, name in spec.endpoints.items() if self._is_live or snapshot.hosts or spec.vlans else ():
            if field in spec.vlans:
                hosts[field] = self._find_vlan(field, spec.vlans[field], snapshot.switch_topology)
            elif host := snapshot.hosts.get(name) or self._find_host(field, name, snapshot):
                hosts[field] = host
        if hosts or spec.function_names or self._is_live or request.match:
            check_connections(spec, hosts, self._is_live)
        return hosts

    def _find_vlan(self, field: str, endpoint: VlanEndpoint, switch_topology: SwitchTopology) -> Endpoint:
        node, topology = endpoint.node, switch_topology.topology
        if node not in topology.node_index:
            raise InvalidInputError(
                f"{field}: {describe_unknown_element(switch_topology, node, 'node') or f'node {node} is down'}"
            )
        dpids = (dpid for dpid, name in switch_topology.node_by_dpid.items() if name == node)
        port = SwitchPort(next(dpids, topology.node_index[node]), endpoint.port)
        edges = (*topology.network.edges, *switch_topology.down_edges)
        if any(
            (node, port.port) in ((edge.source, edge.source_port), (edge.target, edge.target_port)) for edge in edges
        ):
            raise InvalidInputError(f"{field}: port {port.port} of node {node} leads to another switch")
        if port.port not in (numbers := switch_topology.port_numbers.get(port.dpid, {port.port})):
            known = ", ".join(map(str, sorted(numbers)[:20]))
            raise InvalidInputError(f"{field}: node {node} has no port {port.port}; its ports are {known}")
        if port in switch_topology.failed_ports:
            raise InvalidInputError(f"{field}: port {port.port} of node {node} is down")
        return Endpoint(str(endpoint), "", "", node, port, "user", endpoint.vlan)

    def _find_host(self, field: str, given_name: str, snapshot: NetworkSnapshot) -> Endpoint | None:
        name, topology = normalize_host_name(given_name), snapshot.switch_topology.topology
        if name in snapshot.hosts:
            return snapshot.hosts[name]
        if name in topology.node_index:
            hosts = snapshot.hosts_by_node.get(name, [])
            hosts = [host for host in hosts if host.role == "user"] or hosts
            if len(hosts) == 1:
                return hosts[0]
            if not self._is_live:
                return None
            names = ", ".join(host.name for host in hosts[:10])
            cause = f"has several hosts ({names}); name one" if hosts else "has no known host"
            raise InvalidInputError(f"{field}: node {name} {cause}")
        if configured := self._configured_hosts.get(name):
            raise InvalidInputError(
                f"{field}: host {given_name} did not answer on node {configured.node}, where the network file puts it"
            )
        if parse_ip(name):
            raise InvalidInputError(f"{field}: unknown host {name}: no host answered ARP for it")
        close = difflib.get_close_matches(name.lower(), [*snapshot.hosts, *topology.node_ids], n=1)
        hint = f"did you mean {close[0]!r}?" if close else "give an IP address, or list the host in the network file"
        raise InvalidInputError(f"{field}: unknown host or node {given_name!r}; {hint}")


def normalize_host_name(name: str) -> str:
    return name.lower().replace("-", ":") if _MAC.fullmatch(name) else name


def parse_ip(name: str) -> str | None:
    try:
        return str(IPv4Address(name))
    except AddressValueError:
        return None
