"""The hosts of a slice in the current snapshot: whether they are there, and which servers it may use."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ryu_dcbns.model.connection import Endpoint, list_link_groups
from ryu_dcbns.model.decision import Rejection
from ryu_dcbns.model.ledger import TOLERANCE, Residual
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import DESTINATION, SOURCE
from ryu_dcbns.model.view import NetworkSnapshot


def locate_host(host: Endpoint, snapshot: NetworkSnapshot) -> Endpoint | None:
    """Return where the address of `host` is now. A VLAN endpoint is there while its switch and port are up."""
    if not host.vlan:
        return snapshot.hosts.get(host.ip)
    switch_topology = snapshot.switch_topology
    is_up = host.node in switch_topology.topology.node_index and host.switch_port not in switch_topology.failed_ports
    return host if is_up else None


def refresh_hosts(slice_: Slice, snapshot: NetworkSnapshot) -> Slice | None:
    """Return `slice_` with its hosts where they are now, or `None` if a named one is missing."""
    found = {key: locate_host(host, snapshot) for key, host in slice_.hosts.items()}
    named = [host for key, host in found.items() if key in slice_.spec.endpoints]
    if None in named or (
        not slice_.request.nodes and len({host.mac or host.name for host in named if host}) < len(named)
    ):
        return None
    return slice_.replace(hosts={key: host or slice_.hosts[key] for key, host in found.items()})


def find_host_link_shortfall(draft: Slice, residual: Residual) -> Rejection | None:
    """Check the links of the hosts that the request names."""
    named = _drop_servers(draft)
    rates = named.compute_host_rates()
    for host in named.hosts.values():
        for amounts, free_mbps in zip(rates, residual.get_host_free_mbps(host.switch_port), strict=True):
            if (mbps := amounts.get(host.switch_port, 0.0)) > max(free_mbps, 0.0) + TOLERANCE:
                reason = f"the link of host {host.name} has {max(free_mbps, 0):g} Mbit/s free, less than {mbps:g}"
                return Rejection(reason=reason, constraint="bandwidth_mbps", nodes=[host.node])
    return None


def list_server_ids(slice_: Slice) -> list[str]:
    """Return the virtual nodes that stand for a server: a chain's unnamed end, or a graph's nodes that run nothing."""
    spec = slice_.spec
    if spec.request.is_chain:
        return [] if spec.request.destination else [DESTINATION]
    return [node_id for node_id in spec.functions if node_id not in spec.function_names]


class ServerIndex:
    """The servers of one snapshot."""

    def __init__(self, snapshot: NetworkSnapshot) -> None:
        self._node_index = snapshot.switch_topology.topology.node_index
        self.servers: dict[str, list[Endpoint]] = {}
        self._has_server = np.zeros(len(self._node_index), np.bool_)
        for node, hosts in snapshot.hosts_by_node.items():
            if servers := [host for host in hosts if host.role == "server"]:
                self.servers[node] = sorted(servers, key=lambda host: host.switch_port)
                self._has_server[self._node_index[node]] = True
        ports = snapshot.host_link_mbps
        self.rate_limited_nodes = [
            node for node, servers in self.servers.items() if all(host.switch_port in ports for host in servers)
        ]

    def get_server_nodes(self, draft: Slice, node_id: str, residual: Residual) -> NDArray[np.bool_]:
        """Return, by node index, whether the node has a server that `node_id` may use."""
        mask = self._has_server.copy()
        nodes = {*self.rate_limited_nodes, *[host.node for key, host in draft.hosts.items() if key != node_id]}
        for node, server in self._select_servers(draft, node_id, nodes & self.servers.keys(), residual).items():
            mask[self._node_index[node]] = server is not None
        return mask

    def assign_servers(self, draft: Slice, nodes: dict[str, str], residual: Residual) -> Slice:
        """Give each virtual node in `nodes` a server on its node, which `get_server_nodes` must allow."""
        hosts = dict(_drop_servers(draft).hosts)
        for node_id, node in nodes.items():
            server = self._select_servers(draft, node_id, (node,), residual)[node]
            assert server
            hosts[node_id] = server
        return draft.replace(hosts=hosts)

    def _select_servers(
        self, draft: Slice, node_id: str, nodes: Iterable[str], residual: Residual
    ) -> dict[str, Endpoint | None]:
        """Prefer the server that `draft` has. It must not be its own peer, and its link must have the bandwidth."""
        if not nodes:
            return {}
        spec, named = draft.spec, _drop_servers(draft)
        if spec.request.is_chain:
            peer_ids, receive_mbps = {SOURCE}, spec.request.bandwidth_mbps
            send_mbps = spec.request.reverse_bandwidth_mbps or receive_mbps
        else:
            connections = ({member.node_id for member in group.members} for group in list_link_groups(spec))
            peer_ids = set().union(*[ids for ids in connections if node_id in ids])
            members = [member for link in spec.links for member in link.members if member.node_id == node_id]
            send_mbps, receive_mbps = (sum(member[side] for member in members) for side in (1, 2))  # type: ignore[misc]
        peer_macs = {host.mac for key, host in named.hosts.items() if key in peer_ids}
        sent, received = named.compute_host_rates()

        def is_usable(host: Endpoint) -> bool:
            free_send_mbps, free_receive_mbps = residual.get_host_free_mbps(port := host.switch_port)
            return (
                host.mac not in peer_macs
                and send_mbps + sent.get(port, 0.0) <= free_send_mbps + TOLERANCE
                and receive_mbps + received.get(port, 0.0) <= free_receive_mbps + TOLERANCE
            )

        current = draft.hosts.get(node_id)
        usable = {node: list(filter(is_usable, self.servers[node])) for node in nodes}
        return {node: current if current in hosts else next(iter(hosts), None) for node, hosts in usable.items()}


def _drop_servers(slice_: Slice) -> Slice:
    endpoints = slice_.spec.endpoints
    if slice_.hosts.keys() <= endpoints.keys():
        return slice_
    return slice_.replace(hosts={key: host for key, host in slice_.hosts.items() if key in endpoints})
