"""A slice as a virtual network: endpoints and functions, joined by virtual links."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from ryu_dcbns.model.classifier import TrafficMatch, VlanEndpoint
from ryu_dcbns.model.graph_request import RequestLink, RequestNode
from ryu_dcbns.model.request import MAX_FUNCTIONS, SliceRequest

# The ids of a chain's two endpoints and of its functions.
SOURCE, DESTINATION = "source", "destination"
FUNCTION_IDS = tuple(f"function{index}" for index in range(MAX_FUNCTIONS))


class Member(NamedTuple):
    """One end of a virtual link, with the rates that it may send and receive."""

    node_id: str
    send_mbps: float
    receive_mbps: float


class VirtualLink(NamedTuple):
    """Two members map to a path. More map to a tree, on which each may send its rate to any mix of the others."""

    members: tuple[Member, ...]
    protected: bool
    # Whether the other members exchange traffic only with the first.
    has_hub: bool = False


class PathConstraint(NamedTuple):
    """Bounds on the concatenated paths of the virtual links at `link_indices`, or on each path within one tree."""

    link_indices: range
    max_rtt_ms: float | None
    max_links: int | None


class SliceSpec(NamedTuple):
    """What was requested. `request` is the document that it was compiled from, and holds the scalar terms."""

    request: SliceRequest
    # By virtual node id: the host or node that each endpoint attaches to, and each function's cores.
    endpoints: dict[str, str]
    functions: dict[str, float]
    links: tuple[VirtualLink, ...]
    path_constraints: tuple[PathConstraint, ...]
    # By virtual node id: those of `endpoints` that are VLANs, and the catalog's names of the functions that run.
    vlans: Mapping[str, VlanEndpoint] = {}
    function_names: Mapping[str, str] = {}

    @property
    def is_multipoint(self) -> bool:
        """Whether it has one virtual link, which maps to a tree."""
        return bool(self.links) and len(self.links[0].members) > 2

    def get_match(self, link_index: int) -> TrafficMatch | None:
        """Return the match of a virtual link, as its first member sends it."""
        return self.request.links[link_index].match if self.request.links else self.request.match


def compile_request(request: SliceRequest) -> SliceSpec:
    if request.nodes:
        return _compile_graph(request, request.nodes, request.links or [])
    return _compile_multipoint(request, request.endpoints) if request.endpoints else _compile_chain(request)


def _compile_graph(request: SliceRequest, nodes: list[RequestNode], request_links: list[RequestLink]) -> SliceSpec:
    """The request's `max_links` bounds each virtual link, and its `max_rtt_ms` each that has no bound of its own."""
    endpoints, vlans = _split_endpoints({node.id: node.endpoint for node in nodes})
    names = {node.id: node.function for node in nodes if node.function}
    functions = {node.id: node.cpu for node in nodes if node.cpu is not None}
    protected, default_rtt_ms, max_links = request.protected, request.max_rtt_ms, request.max_links
    links, constraints = [], []
    for index, link in enumerate(request_links):
        mbps, max_rtt_ms = link.bandwidth_mbps, default_rtt_ms if link.max_rtt_ms is None else link.max_rtt_ms
        reverse_mbps = link.reverse_bandwidth_mbps or mbps
        members = Member(link.source, mbps, reverse_mbps), Member(link.target, reverse_mbps, mbps)
        links.append(VirtualLink(members, protected))
        if max_rtt_ms is not None or max_links is not None:
            constraints.append(PathConstraint(range(index, index + 1), max_rtt_ms, max_links))
    return SliceSpec(request, endpoints, functions, tuple(links), tuple(constraints), vlans, names)


def _compile_multipoint(request: SliceRequest, sites: list[str | VlanEndpoint]) -> SliceSpec:
    endpoints, vlans = _split_endpoints({str(site): site for site in sites})
    members = tuple([Member(name, request.bandwidth_mbps, request.bandwidth_mbps) for name in endpoints])
    link = VirtualLink(members, request.protected, request.connectivity == "hub-and-spoke")
    is_bounded = request.max_rtt_ms is not None or request.max_links is not None
    constraints = (PathConstraint(range(1), request.max_rtt_ms, request.max_links),) * is_bounded
    return SliceSpec(request, endpoints, {}, (link,), constraints, vlans)


def _compile_chain(request: SliceRequest) -> SliceSpec:
    """Compile a service function chain to a path graph: source, functions in order, destination."""
    endpoints, vlans = _split_endpoints({SOURCE: request.source, DESTINATION: request.destination})
    cpu, mbps, names = request.cpu, request.bandwidth_mbps, request.functions
    links, link_indices = _build_chain_links(
        SOURCE in endpoints, len(cpu), DESTINATION in endpoints, mbps, request.reverse_bandwidth_mbps, request.protected
    )
    return SliceSpec(
        request,
        endpoints,
        dict(zip(FUNCTION_IDS, cpu, strict=False)) if cpu else {},
        links,
        (PathConstraint(link_indices, request.max_rtt_ms, request.max_links),),
        vlans,
        dict(zip(FUNCTION_IDS, names, strict=False)) if isinstance(names, list) else {},
    )


def _split_endpoints(ends: dict[str, str | VlanEndpoint | None]) -> tuple[dict[str, str], dict[str, VlanEndpoint]]:
    endpoints, vlans = {}, {}
    for node_id, end in ends.items():
        if isinstance(end, str):
            endpoints[node_id] = end
        elif end is not None:
            endpoints[node_id], vlans[node_id] = end.node, end
    return endpoints, vlans


@lru_cache(maxsize=1024)
def _build_chain_links(
    has_source: bool, function_count: int, has_destination: bool, mbps: float, reverse: float | None, protected: bool
) -> tuple[tuple[VirtualLink, ...], range]:
    node_ids = (SOURCE,) * has_source + FUNCTION_IDS[:function_count] + (DESTINATION,) * has_destination
    tails = [Member(node_id, mbps, reverse or mbps) for node_id in node_ids]
    heads = [Member(node_id, reverse, mbps) for node_id in node_ids] if reverse else tails
    links = [VirtualLink(members, protected) for members in zip(tails, heads[1:], strict=False)]
    return tuple(links), range(len(links))
