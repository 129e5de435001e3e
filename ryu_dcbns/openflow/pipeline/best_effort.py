"""Routes best-effort traffic along a shortest-path tree to each host, installed only on the switches that need it.

Switches never flood, so a loop in the topology cannot cause a broadcast storm.
"""

from collections import deque

import eventlet

from ryu_dcbns.model.connection import SwitchPort
from ryu_dcbns.model.view import SwitchTopology
from ryu_dcbns.openflow.discovery.hosts import HostTable
from ryu_dcbns.openflow.pipeline.ports import PortRules
from ryu_dcbns.openflow.pipeline.tables import build_best_effort_rule
from ryu_dcbns.openflow.protocol.entries import Entry
from ryu_dcbns.openflow.reconciler.desired_state import FlowReconciler

# By dpid: the output port towards the root, and the dpid of the next switch.
type Tree = dict[int, tuple[SwitchPort, int]]


class BestEffortRouter:
    def __init__(self, reconciler: FlowReconciler, hosts: HostTable, ports: PortRules) -> None:
        self._reconciler, self._hosts, self._ports = reconciler, hosts, ports
        self._switch_topology = SwitchTopology()
        self._peer_ports_by_dpid: dict[int, list[SwitchPort]] | None = None
        self._tree_by_root: dict[int, Tree] = {}
        self._source_dpids_by_mac: dict[str, set[int]] = {}

    def carries_traffic_to(self, mac: str) -> bool:
        return mac in self._source_dpids_by_mac

    def is_connected(self, dpid: int, other_dpid: int) -> bool:
        return dpid == other_dpid or dpid in self._get_tree(other_dpid)

    def list_connected_switches(self, dpid: int) -> list[int]:
        return [dpid, *self._get_tree(dpid)]

    def add_route(self, dpid: int, mac: str) -> bool:
        """Install the route from switch `dpid` to the host with `mac`. Return `False` if there is no path."""
        host_port = self._hosts.port_by_mac.get(mac)
        if host_port is None or not self.is_connected(dpid, host_port.dpid):
            return False
        source_dpids = self._source_dpids_by_mac.setdefault(mac, set())
        if dpid not in source_dpids:
            source_dpids.add(dpid)
            self._update_route(mac)
        return True

    def set_topology(self, switch_topology: SwitchTopology) -> None:
        self._switch_topology, self._peer_ports_by_dpid, self._tree_by_root = switch_topology, None, {}

    def update_routes(self) -> None:
        """Update every installed route. Yields between hosts, so that slices are rerouted first."""
        for mac in list(self._source_dpids_by_mac):
            eventlet.sleep(0)
            if mac in self._source_dpids_by_mac:
                self._update_route(mac)

    def _update_route(self, mac: str) -> None:
        entries: dict[int, list[Entry]] = {}
        if host_port := self._hosts.port_by_mac.get(mac):
            tree = self._get_tree(host_port.dpid)
            entries[host_port.dpid] = [
                build_best_effort_rule(mac, host_port.port, self._ports.get_host_egress_meter(host_port))
            ]
            for dpid in self._source_dpids_by_mac[mac]:
                while dpid in tree and dpid not in entries:
                    switch_port, dpid = tree[dpid]
                    entries[switch_port.dpid] = [
                        build_best_effort_rule(mac, switch_port.port, self._ports.get_port_meter(switch_port))
                    ]
        else:
            del self._source_dpids_by_mac[mac]
        self._reconciler.set_desired_entries(("best effort", mac), entries)
        self._reconciler.flush_changes()

    def _get_tree(self, root_dpid: int) -> Tree:
        if self._peer_ports_by_dpid is None:
            self._peer_ports_by_dpid = {}
            topology = self._switch_topology.topology
            # Among equally short routes, links with more bandwidth are preferred.
            for index in (-topology.bandwidth_mbps).argsort(kind="stable"):
                tail, head = self._switch_topology.link_ports[topology.link_ids[index]]
                self._peer_ports_by_dpid.setdefault(tail.dpid, []).append(head)
                self._peer_ports_by_dpid.setdefault(head.dpid, []).append(tail)
        if root_dpid not in self._tree_by_root:
            tree = self._tree_by_root[root_dpid] = {}
            queue = deque([root_dpid])
            while queue:
                dpid = queue.popleft()
                for switch_port in self._peer_ports_by_dpid.get(dpid, ()):
                    if switch_port.dpid != root_dpid and switch_port.dpid not in tree:
                        tree[switch_port.dpid] = (switch_port, dpid)
                        queue.append(switch_port.dpid)
        return self._tree_by_root[root_dpid]
