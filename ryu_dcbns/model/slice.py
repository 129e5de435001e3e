"""A slice: what was requested, and what is true of it now."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from ryu_dcbns.model.connection import Connection, ConnectionLabels, Endpoint, Hop, SwitchPort, list_link_groups
from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.function import FunctionInstance
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import ResourceVector, compute_resources
from ryu_dcbns.model.spec import DESTINATION, SOURCE, Member, SliceSpec

type PublicState = Literal["active", "degraded", "scheduled"]
# The labels of each connection, in the order of `Slice.list_connections`.
type DataplaneAllocation = tuple[ConnectionLabels, ...]


@dataclass(frozen=True)
class Slice:
    """`spec` is what was requested, and the other fields are its status. Without an embedding it reserves nothing."""

    id: str
    spec: SliceSpec
    address: str
    created_at: float
    # By virtual node id: the endpoints, the server that ends a chain with no destination (under `DESTINATION`), and
    # the server of each node of a graph that runs no function.
    # In simulation, an endpoint at a node without hosts has no item.
    hosts: dict[str, Endpoint]
    embedding: Embedding | None = None
    rtt_ms: float | None = None
    allocation: DataplaneAllocation | None = None
    state: PublicState = "active"
    reason: str | None = None
    moves: int = 0
    # The links on which its SLA was violated, and the Unix time until which moves avoid them.
    excluded_links: frozenset[str] = frozenset()
    excluded_until: float = 0.0
    # The Unix time at which a rerouted slice must yield its route to a scheduled one.
    held_until: float | None = None
    # Of a graph: the address of each virtual link. Links that a running function joins have the same one.
    link_addresses: tuple[str, ...] = ()
    # By virtual node id.
    function_instances: Mapping[str, FunctionInstance] = frozendict()

    @classmethod
    def create_draft(cls, id_: str, spec: SliceSpec, created_at: float, hosts: dict[str, Endpoint]) -> Slice:
        """Return a slice with no address. Its other fields read the class's defaults, which saves setting each."""
        draft = object.__new__(cls)
        draft.__dict__.update(id=id_, spec=spec, address="", created_at=created_at, hosts=hosts)
        return draft

    @property
    def request(self) -> SliceRequest:
        return self.spec.request

    @property
    def source(self) -> Endpoint:
        return self.hosts[SOURCE]

    @property
    def destination(self) -> Endpoint:
        return self.hosts[DESTINATION]

    @cached_property
    def placement(self) -> Placement | None:
        """A chain's embedding as one walk."""
        return Placement.from_embedding(self.spec, self.embedding) if self.embedding and self.request.is_chain else None

    @property
    def starts_at(self) -> float:
        start_at = self.spec.request.start_at
        return self.created_at if start_at is None else max(self.created_at, start_at.timestamp())

    @property
    def expires_at(self) -> float | None:
        lifetime_s = self.spec.request.lifetime_s
        return None if lifetime_s is None else self.starts_at + lifetime_s

    @property
    def carries_direct_traffic(self) -> bool:
        return self.spec.request.direct and self.spec.request.destination is not None and len(self.hosts) == 2

    @property
    def lacks_backup(self) -> bool:
        embedding = self.embedding
        return (
            self.spec.request.protected
            and embedding is not None
            and not embedding.backups
            and any(path.links for path in embedding.link_mapping)
        )

    def get_excluded_links(self, wall_time: float) -> frozenset[str]:
        return self.excluded_links if wall_time < self.excluded_until else frozenset()

    def list_connections(self) -> list[Connection]:
        """Return its connections. `hosts` must hold all their ends."""
        spec, hosts, allocation = self.spec, self.hosts, self.allocation
        request = spec.request
        if request.is_chain:
            return [
                Connection(
                    self.id,
                    request,
                    self.address,
                    tuple(range(len(spec.links))),
                    _build_chain_members(request.bandwidth_mbps, request.reverse_bandwidth_mbps),
                    (hosts[SOURCE], hosts[DESTINATION]),
                    request.match,
                    request.direct and request.destination is not None,
                    False,
                    allocation[0] if allocation else None,
                )
            ]
        return [
            Connection(
                self.id,
                request,
                self.link_addresses[link_indices[0]] if self.link_addresses else self.address,
                link_indices,
                members,
                tuple([hosts[member.node_id] for member in members]),
                match,
                request.direct and all(member.node_id in spec.endpoints for member in members),
                spec.links[link_indices[0]].has_hub,
                allocation[index] if allocation else None,
            )
            for index, (link_indices, members, match) in enumerate(list_link_groups(spec))
        ]

    def list_hops(self) -> list[Hop]:
        """Return every link crossing that is installed, backups included."""
        return [hop for labels in self.allocation or () for hop in labels.hops]

    def compute_resources(self) -> ResourceVector:
        """Return what its embedding takes, and what it takes of its hosts' links."""
        if self.embedding is None:
            return ResourceVector()
        resources = compute_resources(self.spec, self.embedding)
        if self.spec.request.availability < 1 and self.state != "scheduled":
            resources = resources.to_statistical()
        if not self.hosts:
            return resources
        return ResourceVector(*resources[:4], *self.compute_host_rates(), *resources[6:])

    def compute_host_rates(self) -> tuple[dict[SwitchPort, float], dict[SwitchPort, float]]:
        """Return what it may send, and what it may receive, at each port of `hosts`, in Mbit/s."""
        send_mbps: dict[SwitchPort, float] = {}
        receive_mbps: dict[SwitchPort, float] = {}
        for node_id, sent, received in self.list_host_rates():
            port = self.hosts[node_id].switch_port
            send_mbps[port] = send_mbps.get(port, 0.0) + sent
            receive_mbps[port] = receive_mbps.get(port, 0.0) + received
        return send_mbps, receive_mbps

    def list_host_rates(self) -> list[Member]:
        """Return the rates of `hosts`, one item for each virtual link that each is on."""
        request = self.spec.request
        if request.is_chain:
            members = _build_chain_members(request.bandwidth_mbps, request.reverse_bandwidth_mbps)
            return [member for member in members if member.node_id in self.hosts]
        return [member for link in self.spec.links for member in link.members if member.node_id in self.hosts]

    def release_embedding(self, reason: str) -> Slice:
        """Return the degraded version that reserves nothing."""
        return self.replace(
            embedding=None, allocation=None, rtt_ms=None, held_until=None, state="degraded", reason=reason
        )

    def replace(self, **changes: object) -> Slice:
        """`dataclasses.replace` in a fifth of the time. With `embedding`, `changes` may hold its `placement`."""
        copy = object.__new__(Slice)
        copy.__dict__.update(self.__dict__, **changes)
        if "embedding" in changes and not changes.get("placement"):
            copy.__dict__.pop("placement", None)
        return copy


@lru_cache(maxsize=1024)
def _build_chain_members(mbps: float, reverse_mbps: float | None) -> tuple[Member, Member]:
    return Member(SOURCE, mbps, reverse_mbps or mbps), Member(DESTINATION, reverse_mbps or mbps, mbps)
