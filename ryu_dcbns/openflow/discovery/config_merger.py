"""Merges the network file with the discovered switches, links and hosts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ryu_dcbns.model.connection import Endpoint, SwitchPort
from ryu_dcbns.model.network import (
    ASSUMED_BANDWIDTH_MBPS,
    ASSUMED_DELAY_MS,
    TIERS,
    Edge,
    Host,
    Network,
    Node,
    Role,
)
from ryu_dcbns.model.tiers import infer_tiers
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.model.view import NetworkSnapshot, SwitchTopology
from ryu_dcbns.openflow.discovery.down_elements import DownElements
from ryu_dcbns.openflow.discovery.hosts import HostBinding
from ryu_dcbns.openflow.discovery.link_state import DiscoveredLink
from ryu_dcbns.openflow.discovery.unmatched import MismatchDetector
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler
from ryu_dcbns.openflow.reconciler.switch import Switch


class TopologyConfigMerger:
    """Nodes and edges keep the file's order, so that a live network and a simulated one break ties alike."""

    def __init__(self, network_file: Network, mismatch_detector: MismatchDetector) -> None:
        self.set_network_file(network_file, mismatch_detector)

    def set_network_file(self, network_file: Network, mismatch_detector: MismatchDetector) -> None:
        self._mismatch_detector = mismatch_detector
        self._node_by_dpid = {node.dpid: node for node in network_file.nodes if node.dpid is not None}
        self._node_by_name = {node.id: node for node in network_file.nodes if node.dpid is None}
        self._node_order = {node.id: index for index, node in enumerate(network_file.nodes)}
        self._tiers = infer_tiers(network_file)
        self._edge_order = {name: index for index, name in enumerate(network_file.edge_ids)}
        self._edges_between: defaultdict[frozenset[str], list[Edge]] = defaultdict(list)
        for edge, name in zip(network_file.edges, network_file.edge_ids, strict=True):
            self._edges_between[frozenset((edge.source, edge.target))].append(edge.model_copy(update={"id": name}))
        self._down_elements = DownElements(
            (node.model_copy(update={"tier": self._tiers[node.id]}) for node in network_file.nodes),
            (edge for edges in self._edges_between.values() for edge in edges),
        )
        self.host_by_name = {key: host for host in network_file.hosts for key in (host.id, host.ip, host.mac) if key}
        self._hosts_by_node_id: defaultdict[str, list[Host]] = defaultdict(list)
        for host in network_file.hosts:
            self._hosts_by_node_id[host.node].append(host)

    def find_node(self, switch: Switch) -> Node | None:
        return self._node_by_dpid.get(switch.dpid) or self._node_by_name.get(switch.name)

    def list_configured_hosts(self, switch: Switch) -> list[Host]:
        node = self.find_node(switch)
        return self._hosts_by_node_id.get(node.id, []) if node else []

    def is_binding_allowed(self, switch: Switch, address: str, port: int | None = None) -> bool:
        """An address that the network file assigns to a host is accepted only on that host's node and port."""
        host = self.host_by_name.get(address)
        return host is None or (
            host in self.list_configured_hosts(switch) and (port is None or host.port in (None, port))
        )

    def build_switch_topology(
        self, reconciler: FlowReconciler, discovered_links: list[DiscoveredLink], previous: SwitchTopology
    ) -> SwitchTopology:
        usable = {dpid for dpid, switch in reconciler.switches.items() if switch.is_usable}
        discovered_ends = [link.ends for link in discovered_links]
        # Tiers are inferred including failed links and both their ends, so that a fault does not change them.
        discovered_links = [
            link for link in discovered_links if link.ends[0].dpid in usable or link.ends[1].dpid in usable
        ]
        node_by_dpid = self._assign_nodes(
            reconciler, usable | {end.dpid for link in discovered_links for end in link.ends}
        )
        matched = sorted(
            self._match_links(discovered_links, node_by_dpid), key=lambda pair: self._get_edge_sort_key(pair[0])
        )
        tiers = self._tiers
        if any(node.id not in tiers for node in node_by_dpid.values()):
            discovered_network = Network.model_construct(
                nodes=list(node_by_dpid.values()), edges=[edge for edge, _ in matched]
            )
            tiers = infer_tiers(discovered_network) | tiers

        usable_nodes = {dpid: node for dpid, node in node_by_dpid.items() if dpid in usable}
        nodes = [node.model_copy(update={"dpid": dpid, "tier": tiers[node.id]}) for dpid, node in usable_nodes.items()]
        edges, link_ports, assumed = [], {}, {}
        for edge, link in matched:
            if link.is_up and link.ends[0].dpid in usable and link.ends[1].dpid in usable:
                tail, head = link.ends if node_by_dpid[link.ends[0].dpid].id == edge.source else link.ends[::-1]
                delay = link.settled_delay_ms if edge.delay_ms is None else edge.delay_ms
                edge = edge.model_copy(update={"source_port": tail.port, "target_port": head.port, "delay_ms": delay})
                edges.append(edge)
                link_ports[str(edge.id)], assumed[str(edge.id)] = (
                    (tail, head),
                    _list_unset_fields(edge, "bandwidth_mbps", "delay_ms"),
                )

        topology = previous.topology
        if (nodes, edges) != (topology.network.nodes, topology.network.edges):
            topology = Topology(Network.model_construct(nodes=nodes, edges=edges))
        failed_ports = {
            end
            for link in discovered_links
            for end in link.ends
            if link.is_timed_out or (end.dpid in usable and not reconciler.is_up(end))
        }
        for dpid in usable:
            failed_ports.update(
                SwitchPort(dpid, port) for port, is_up in reconciler.get_switch(dpid).ports_up.items() if not is_up
            )
        without_failover = {dpid for dpid in usable if not reconciler.get_switch(dpid).failover_group_count}
        # A switch that is connected but not usable still matches its node.
        id_by_dpid = {
            dpid: node.id
            for dpid, switch in reconciler.switches.items()
            if switch.channel and (node := usable_nodes.get(dpid) or self.find_node(switch))
        }
        mismatch = self._mismatch_detector.update_mismatch(id_by_dpid)
        return SwitchTopology(
            topology,
            {dpid: node.id for dpid, node in usable_nodes.items()},
            link_ports,
            frozenset(failed_ports),
            {node.id: _list_unset_fields(node, "tier", "cpu") for node in usable_nodes.values()},
            assumed,
            links_without_failover=frozenset(
                link_id for link_id, ends in link_ports.items() if any(end.dpid in without_failover for end in ends)
            ),
            unmatched_nodes=mismatch.node_ids,
            unmatched_switches=mismatch.switch_ids,
            port_numbers={dpid: frozenset(reconciler.get_switch(dpid).ports_up) for dpid in usable},
            down_nodes=self._down_elements.find_down_nodes(nodes),
            down_edges=self._down_elements.find_down_edges(edges, link_ports, discovered_ends),
        )

    def build_snapshot(self, switch_topology: SwitchTopology, bindings: Iterable[HostBinding]) -> NetworkSnapshot:
        snapshot, topology = NetworkSnapshot(switch_topology), switch_topology.topology
        for ip, mac, switch_port in bindings:
            if (node := switch_topology.node_by_dpid.get(switch_port.dpid)) is None:
                continue
            is_access_node = TIERS[topology.tier[topology.node_index[node]]] == "access"
            configured_host = (
                self.host_by_name.get(ip)
                or self.host_by_name.get(mac)
                or self._find_unaddressed_host(node, switch_port)
            )
            role: Role = (configured_host and configured_host.role) or ("user" if is_access_node else "server")
            name = (
                configured_host.id
                if configured_host and configured_host.ip in (None, ip) and configured_host.id not in snapshot.hosts
                else ip
            )
            endpoint = snapshot.hosts[ip] = snapshot.hosts[name] = Endpoint(name, ip, mac, node, switch_port, role)
            # A host with several addresses counts once on its node.
            if snapshot.hosts.setdefault(mac, endpoint) is endpoint:
                snapshot.hosts_by_node.setdefault(node, []).append(endpoint)
        return snapshot

    def _find_unaddressed_host(self, node: str, switch_port: SwitchPort) -> Host | None:
        hosts = [host for host in self._hosts_by_node_id.get(node, ()) if not host.ip and not host.mac]
        hosts = [host for host in hosts if host.port in (None, switch_port.port)]
        return hosts[0] if len(hosts) == 1 else None

    def _get_edge_sort_key(self, edge: Edge) -> tuple[int, str]:
        return self._edge_order.get(str(edge.id), len(self._edge_order)), str(edge.id)

    def _assign_nodes(self, reconciler: FlowReconciler, dpids: set[int]) -> dict[int, Node]:
        switches = [reconciler.get_switch(dpid) for dpid in sorted(dpids)]
        # Hardware switches often share one bridge name.
        name_counts = Counter(switch.name for switch in switches if switch.dpid not in self._node_by_dpid)
        nodes = {}
        for switch in switches:
            node = self.find_node(switch)
            if node is None or (node.dpid is None and name_counts[switch.name] > 1):
                is_ambiguous = name_counts[switch.name] > 1 or switch.name in self._node_order
                node = Node(id=f"{switch.name}.{switch.dpid:x}" if is_ambiguous else switch.name)
            nodes[switch.dpid] = node
        return dict(sorted(nodes.items(), key=lambda item: self._node_order.get(item[1].id, len(self._node_order))))

    def _match_links(
        self, discovered_links: list[DiscoveredLink], nodes: dict[int, Node]
    ) -> Iterator[tuple[Edge, DiscoveredLink]]:
        links_by_node_pair: defaultdict[frozenset[str], list[DiscoveredLink]] = defaultdict(list)
        for link in sorted(discovered_links, key=lambda link: link.ends):
            links_by_node_pair[frozenset(nodes[end.dpid].id for end in link.ends)].append(link)
        for pair, parallel in links_by_node_pair.items():
            edges, unmatched = list(self._edges_between.get(pair, ())), []
            for link in parallel:
                ports = {nodes[end.dpid].id: end.port for end in link.ends}
                if edge := next((edge for edge in edges if _matches_port(edge, ports)), None):
                    edges.remove(edge)
                    yield edge, link
                else:
                    unmatched.append((link, ports))
            # Mininet numbers ports in the order of its links. If some are missing, any link may be the worst edge.
            worst_case = _compute_worst_case(edges) if unmatched and len(edges) > len(unmatched) else {}
            for link, ports in unmatched:
                if edges and not worst_case:
                    yield edges.pop(0), link
                else:
                    source, target = ports
                    name = "-".join(f"{node}:{port}" for node, port in ports.items())
                    yield Edge(source=source, target=target).model_copy(update={"id": name, **worst_case}), link


def _matches_port(edge: Edge, ports: dict[str, int]) -> bool:
    return edge.source_port == ports[edge.source] or edge.target_port == ports[edge.target]


def _compute_worst_case(edges: list[Edge]) -> dict[str, float]:
    return {
        "bandwidth_mbps": min(ASSUMED_BANDWIDTH_MBPS if e.bandwidth_mbps is None else e.bandwidth_mbps for e in edges),
        "delay_ms": max(edge.delay_ms or ASSUMED_DELAY_MS for edge in edges),
    }


def _list_unset_fields(item: Node | Edge, *fields: str) -> list[str]:
    return [field for field in fields if getattr(item, field) is None]
