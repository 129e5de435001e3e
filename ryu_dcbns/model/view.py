"""Snapshots of the live network: the result of discovery, merged with the network file."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from ipaddress import IPv4Network

from ryu_dcbns.model.connection import Endpoint, SwitchPort
from ryu_dcbns.model.network import Edge, Network, Node
from ryu_dcbns.model.topology import Topology


@dataclass(frozen=True)
class SwitchTopology:
    """The switches and links that are up."""

    topology: Topology = field(default_factory=lambda: Topology(Network(nodes=[])))
    node_by_dpid: dict[int, str] = field(default_factory=dict)
    # By link id: the source's port, then the target's.
    link_ports: dict[str, tuple[SwitchPort, SwitchPort]] = field(default_factory=dict)
    # Ports that are confirmed down. The state of an unreachable switch's ports is unknown, so they are not included.
    failed_ports: frozenset[SwitchPort] = frozenset()
    assumed_node_fields: dict[str, list[str]] = field(default_factory=dict)
    assumed_link_fields: dict[str, list[str]] = field(default_factory=dict)
    # Links at a switch without fast-failover groups, which protected slices cannot use.
    links_without_failover: frozenset[str] = frozenset()
    # Nodes of the network file that match no switch, and ids of switches that match no node. While both exist,
    # the capacities of those switches are unknown, so they accept no new slice.
    unmatched_nodes: tuple[str, ...] = ()
    unmatched_switches: tuple[str, ...] = ()
    # In the network file or discovered earlier, and not up.
    down_nodes: tuple[Node, ...] = ()
    down_edges: tuple[Edge, ...] = ()
    # By datapath id: the port numbers that a VLAN endpoint may name. In simulation it is empty, and any is accepted.
    port_numbers: dict[int, frozenset[int]] = field(default_factory=dict)


class UnusedAddresses(Collection[int]):
    """The host addresses of `subnet` that are not in `used`, as integers, from the highest down.

    The highest of all comes last, because gateways often take it.
    """

    def __init__(self, subnet: IPv4Network, used: frozenset[int]) -> None:
        self._addresses = range(int(subnet.network_address) + 1, int(subnet.broadcast_address))
        self._used = used

    def __contains__(self, address: object) -> bool:
        return address in self._addresses and address not in self._used

    def __iter__(self) -> Iterator[int]:
        for addresses in (reversed(self._addresses[:-1]), self._addresses[-1:]):
            yield from (address for address in addresses if address not in self._used)

    def __len__(self) -> int:
        return len(self._addresses) - sum(address in self._addresses for address in self._used)


@dataclass(frozen=True)
class NetworkSnapshot:
    switch_topology: SwitchTopology = field(default_factory=SwitchTopology)
    # By IP address, MAC address and name.
    hosts: dict[str, Endpoint] = field(default_factory=dict)
    hosts_by_node: dict[str, list[Endpoint]] = field(default_factory=dict)
    # The rate of each host link for which the network file states one.
    host_link_mbps: dict[SwitchPort, float] = field(default_factory=dict)
    # By IP address, for each host that has no route to the address pool: the unused addresses of its own subnet,
    # as integers in order of preference.
    on_link_addresses: dict[str, Collection[int]] = field(default_factory=dict)


@dataclass(frozen=True)
class SwitchStatus:
    """A switch that is connected, whether or not it can carry slices."""

    name: str
    dpid: int | None
    address: str
    usable: bool
    problem: str | None
    openflow: str | None = None
    tables: int | None = None
    meters: int | None = None
    failover_groups: int | None = None
