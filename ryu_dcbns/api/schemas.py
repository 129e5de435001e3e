"""The response types and their builders. The class names are the OpenAPI schema names."""

from dataclasses import asdict
from typing import Any, Literal, NotRequired, TypedDict

from ryu_dcbns.agent.paper_equations import get_network_state
from ryu_dcbns.controller.service import Controller
from ryu_dcbns.model.classifier import TrafficMatch, VlanEndpoint
from ryu_dcbns.model.connection import list_link_groups
from ryu_dcbns.model.decision import AdmissionRejectedError, ScoredCandidate
from ryu_dcbns.model.embedding import Embedding, EmbeddingDocument
from ryu_dcbns.model.errors import DcbnsError, InvalidInputError, NotFoundError
from ryu_dcbns.model.graph_request import RequestLink, RequestNode
from ryu_dcbns.model.health import Health, LinkHealth, Sample, SlaStatus
from ryu_dcbns.model.network import TIERS, Role, TierName
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import Connectivity, SliceTypeName
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import DESTINATION, SOURCE
from ryu_dcbns.model.tenant import ForbiddenError
from ryu_dcbns.model.view import SwitchStatus
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.sla import UNMEASURED

_EMPTY_PLACEMENT = Placement((), (), ())
_EMPTY_EMBEDDING = Embedding({}, ())
# Every new slice has this status, and a dict is serialised faster than a dataclass.
_UNMEASURED_FIELDS = asdict(UNMEASURED)
# A document has these only if the request sets them, which keeps that of a plain slice small.
_SPARSE_FIELDS = {
    *("tenant", "functions", "reverse_bandwidth_mbps", "max_loss", "availability"),
    *("start_at", "via", "avoid", "disjoint_from"),
}
_STATUS_BY_ERROR = {InvalidInputError: 422, NotFoundError: 404, ForbiddenError: 403}


class BackupDocument(TypedDict):
    route: tuple[str, ...]
    route_links: tuple[str, ...]


class FunctionInstanceDocument(TypedDict):
    """A running function. `id` is its virtual node, and `state` is `unknown` while its daemon does not answer."""

    id: str
    name: str
    node: str
    cpu: float
    state: Literal["running", "restarting", "unknown"]
    restarts: int
    pid: int | None
    has_output: bool


class _CommonFields(TypedDict):
    id: str | None
    state: Literal["active", "degraded", "scheduled", "planned"]
    reason: str | None
    type: SliceTypeName
    tenant: NotRequired[str]
    max_rtt_ms: float | None
    max_links: int | None
    max_loss: NotRequired[float]
    availability: NotRequired[float]
    start_at: NotRequired[str]
    lifetime_s: float | None
    match: TrafficMatch | None
    direct: bool
    priority: int
    preempt: bool
    protected: bool
    avoid: NotRequired[list[str]]
    disjoint_from: NotRequired[str]
    rtt_ms: float | None
    address: str | None
    created_at: float
    expires_at: float | None
    moves: int
    promise: Health
    achieved_availability: NotRequired[float | None]
    function_instances: NotRequired[list[FunctionInstanceDocument]]
    candidates: NotRequired[list[ScoredCandidate]]
    would_evict: NotRequired[tuple[str, ...]]


class SliceDocument(_CommonFields):
    """A slice between two endpoints."""

    source: str | VlanEndpoint | None
    destination: str | VlanEndpoint | None
    functions: NotRequired[list[str]]
    cpu: list[float]
    bandwidth_mbps: float
    reverse_bandwidth_mbps: NotRequired[float]
    via: NotRequired[list[str]]
    route: tuple[str, ...]
    route_links: tuple[str, ...]
    function_nodes: tuple[str, ...]
    backup: list[BackupDocument]
    source_ip: str
    server: str
    server_name: str


class EndpointHost(TypedDict):
    """`ip` is empty for a VLAN endpoint."""

    name: str
    ip: str
    node: str


class ConnectionDocument(TypedDict):
    """A graph's virtual link, the links that running functions join, or one site of a multipoint slice."""

    source: str
    target: str | None
    # The index of its first virtual link.
    link: int
    # A site is reached at its own address.
    address: str | None
    match: TrafficMatch | None
    # The metered rates: of joined links, the lowest.
    bandwidth_mbps: float
    reverse_bandwidth_mbps: float
    status: SlaStatus


class GraphSliceDocument(_CommonFields, EmbeddingDocument):
    """A graph slice, which has `nodes`, or a multipoint slice, which has `endpoints`."""

    nodes: list[RequestNode] | None
    links: list[RequestLink] | None
    endpoints: list[str | VlanEndpoint] | None
    connectivity: Connectivity | None
    bandwidth_mbps: NotRequired[float]
    # By virtual node id.
    hosts: dict[str, EndpointHost]
    connections: list[ConnectionDocument]


class GraphPlanDocument(GraphSliceDocument):
    """The dry run of a graph or multipoint request."""


AnySliceDocument = SliceDocument | GraphSliceDocument


class SliceList(TypedDict):
    slices: list[AnySliceDocument]


class ErrorDocument(TypedDict):
    """An admission rejection has every field; other errors have only `error`."""

    error: str
    reason: NotRequired[str]
    constraint: NotRequired[str]
    links: NotRequired[list[str]]
    nodes: NotRequired[list[str]]
    would_fit: NotRequired[dict[str, float | str]]
    candidates: NotRequired[list[ScoredCandidate]]


class BatchResult(TypedDict):
    status: int
    body: AnySliceDocument | ErrorDocument


class BatchResults(TypedDict):
    results: list[BatchResult]


class Explanation(TypedDict):
    """Empty for a slice placed before the controller last started."""

    candidates: list[ScoredCandidate]


class History(TypedDict):
    samples: list[Sample]


class NodeDocument(TypedDict):
    id: str
    tier: TierName
    cpu: float
    free_cpu: float
    dpid: int | None
    drained: bool
    assumed: list[str]


class EdgeDocument(TypedDict):
    id: str
    source: str
    target: str
    source_port: int | None
    target_port: int | None
    bandwidth_mbps: float
    free_mbps: float
    booked_mbps: float
    forecast_mbps: float
    drained: bool
    delay_ms: float
    assumed: list[str]
    used_mbps: float | None
    loss: float | None
    measured_delay_ms: float | None


class DownNodeDocument(TypedDict):
    id: str
    tier: TierName | None
    drained: bool


class DownEdgeDocument(TypedDict):
    id: str
    source: str
    target: str
    drained: bool


class HostDocument(TypedDict):
    id: str
    node: str
    port: int
    ip: str
    mac: str
    role: Role
    bandwidth_mbps: float | None


class NetworkDocument(TypedDict):
    nodes: list[NodeDocument]
    edges: list[EdgeDocument]
    down_nodes: list[DownNodeDocument]
    down_edges: list[DownEdgeDocument]
    hosts: list[HostDocument]
    state: int


class SwitchList(TypedDict):
    switches: list[SwitchStatus]


class AgentDocument(TypedDict):
    policy: str
    learning: bool
    curve: list[dict[str, float | None]]


def build_slice_document(slice_: Slice, health: Health) -> AnySliceDocument:
    request = slice_.spec.request
    document: Any = {
        "id": slice_.id,
        "state": slice_.state,
        "reason": slice_.reason,
        "type": request.type,
        "max_rtt_ms": request.max_rtt_ms,
        "max_links": request.max_links,
        "lifetime_s": request.lifetime_s,
        "match": request.match,
        "direct": request.direct,
        "priority": request.priority,
        "preempt": request.preempt,
        "protected": request.protected,
        "rtt_ms": slice_.rtt_ms,
        "address": slice_.address,
        "created_at": slice_.created_at,
        "expires_at": slice_.expires_at,
        "moves": slice_.moves,
        "promise": _UNMEASURED_FIELDS if health is UNMEASURED else health,
    }
    if not _SPARSE_FIELDS.isdisjoint(request.__pydantic_fields_set__):
        document |= request.model_dump(include=_SPARSE_FIELDS)
    if request.nodes or request.endpoints:
        document |= _build_graph_fields(slice_, health)
        return document
    placement, destination = slice_.placement or _EMPTY_PLACEMENT, slice_.hosts[DESTINATION]
    document |= {
        "source": request.source,
        "destination": request.destination,
        "cpu": request.cpu,
        "bandwidth_mbps": request.bandwidth_mbps,
        "route": placement.route,
        "route_links": placement.route_links,
        "function_nodes": placement.function_nodes,
        "backup": [{"route": path.nodes, "route_links": path.links} for path in placement.backup],
        "source_ip": slice_.hosts[SOURCE].ip,
        "server": destination.ip,
        "server_name": destination.name,
    }
    return document


def _build_graph_fields(slice_: Slice, health: Health) -> dict[str, object]:
    request = slice_.request
    return {
        "nodes": request.nodes,
        "links": request.links,
        "endpoints": request.endpoints,
        "connectivity": request.connectivity,
        **({"bandwidth_mbps": request.bandwidth_mbps} if request.endpoints else {}),
        **(slice_.embedding or _EMPTY_EMBEDDING).to_document(),
        "hosts": {key: {"name": host.name, "ip": host.ip, "node": host.node} for key, host in slice_.hosts.items()},
        "connections": _build_connection_documents(slice_, health),
    }


def _build_connection_documents(slice_: Slice, health: Health) -> list[ConnectionDocument]:
    statuses = {(connection.link, connection.source): connection.status for connection in health.connections}
    documents: list[ConnectionDocument] = []
    is_multipoint, addresses = bool(slice_.request.endpoints), slice_.link_addresses
    for (link, *_), members, match in list_link_groups(slice_.spec):
        for source, send_mbps, receive_mbps in members if is_multipoint else members[:1]:
            documents.append(
                {
                    "source": source,
                    "target": None if is_multipoint else members[1].node_id,
                    "link": link,
                    "address": (slice_.hosts[source].ip if is_multipoint else addresses and addresses[link]) or None,
                    "match": match,
                    "bandwidth_mbps": send_mbps,
                    "reverse_bandwidth_mbps": receive_mbps,
                    "status": statuses.get((link, source), health.status),
                }
            )
    return documents


def build_live_document(controller: Controller, slice_: Slice) -> AnySliceDocument:
    """Return the document of an admitted slice, with its measurements."""
    document: Any = build_slice_document(slice_, controller.manager.sla.get_health(slice_))
    if slice_.spec.request.availability < 1:
        document["achieved_availability"] = controller.manager.overbooking.get_achieved_availability(slice_.id)
    if slice_.function_instances:
        document["function_instances"] = controller.functions.describe_instances(slice_)
    return document


def build_plan_document(plan: Plan) -> AnySliceDocument:
    """A plan without a decision is that of a repeated request, and gives the existing slice."""
    if not plan.decision:
        return build_slice_document(plan.slice, UNMEASURED)
    document = build_slice_document(
        plan.slice.replace(id=plan.slice.request.id, address=None, link_addresses=()), Health()
    )
    document["state"], document["candidates"] = "planned", plan.decision.explain()
    document["would_evict"] = plan.victim_ids
    return document


def build_error_document(error: DcbnsError) -> tuple[int, ErrorDocument]:
    """Return the HTTP status and the response body for `error`."""
    if isinstance(error, AdmissionRejectedError):
        return 409, {"error": str(error), **dict(error.rejection)}  # type: ignore[typeddict-item]
    status = next((status for kind, status in _STATUS_BY_ERROR.items() if isinstance(error, kind)), 503)
    return status, {"error": str(error)}


def build_network_document(controller: Controller) -> NetworkDocument:
    snapshot = controller.manager.snapshot
    # The manager may be one event behind the switches, so a link may be gone from the latter.
    measured_links = controller.dataplane.get_snapshot().switch_topology.link_ports
    switch_topology, residual = snapshot.switch_topology, controller.manager.ledger.get_residual()
    topology = switch_topology.topology
    drained_nodes, drained_links = controller.manager.drained_nodes, controller.manager.drained_links
    node_columns = (topology.tier.tolist(), topology.cpu.tolist(), residual.free_cpu.round(9).tolist())
    nodes: list[NodeDocument] = [
        {
            "id": node.id,
            "tier": TIERS[tier],
            "cpu": cpu,
            "free_cpu": free_cpu,
            "dpid": node.dpid,
            "drained": node.id in drained_nodes,
            "assumed": switch_topology.assumed_node_fields[node.id],
        }
        for node, tier, cpu, free_cpu in zip(topology.network.nodes, *node_columns, strict=True)
    ]
    edges: list[EdgeDocument] = []
    booked, forecast, _ = controller.manager.overbooking.get_link_loads()
    free = (topology.bandwidth_mbps - forecast).clip(min=0)
    edge_columns = [
        column.round(9).tolist() for column in (topology.bandwidth_mbps, free, booked, forecast, topology.delay_ms)
    ]
    for link, edge, bandwidth, free_mbps, booked_mbps, forecast_mbps, delay in zip(
        topology.link_ids, topology.network.edges, *edge_columns, strict=True
    ):
        link_health = controller.dataplane.get_link_health(link) if link in measured_links else LinkHealth()
        edges.append(
            {
                "id": link,
                "source": edge.source,
                "target": edge.target,
                "source_port": edge.source_port,
                "target_port": edge.target_port,
                "bandwidth_mbps": bandwidth,
                "free_mbps": free_mbps,
                "booked_mbps": booked_mbps,
                "forecast_mbps": forecast_mbps,
                "drained": link in drained_links,
                "delay_ms": delay,
                "assumed": switch_topology.assumed_link_fields[link],
                "used_mbps": link_health.used_mbps,
                "loss": link_health.loss,
                "measured_delay_ms": link_health.measured_delay_ms,
            }
        )
    hosts: list[HostDocument] = [
        {
            "id": host.name,
            "node": host.node,
            "port": host.switch_port.port,
            "ip": host.ip,
            "mac": host.mac,
            "role": host.role,
            "bandwidth_mbps": snapshot.host_link_mbps.get(host.switch_port),
        }
        for host in sorted(set(snapshot.hosts.values()), key=lambda host: (host.switch_port, host.ip))
    ]
    return {
        "nodes": nodes,
        "edges": edges,
        "down_nodes": [
            {"id": node.id, "tier": node.tier, "drained": node.id in drained_nodes}
            for node in switch_topology.down_nodes
        ],
        "down_edges": [
            {"id": str(edge.id), "source": edge.source, "target": edge.target, "drained": edge.id in drained_links}
            for edge in switch_topology.down_edges
        ],
        "hosts": hosts,
        "state": get_network_state(residual),
    }
