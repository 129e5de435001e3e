"""Convert IETF slice services to slice requests."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ryu_dcbns.formats.ietf.endpoints import Sdp, Target, TrafficSelector, require_admin_up, resolve_selector
from ryu_dcbns.formats.ietf.objectives import Objectives, Templates
from ryu_dcbns.formats.ietf.yang import ParseContext, YangNode, strip_module_prefix
from ryu_dcbns.formats.profiles import PROFILES
from ryu_dcbns.model.classifier import TrafficMatch
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.view import NetworkSnapshot

_TOP_LEVEL = {"data", "network-slice-services", "slice-service", "slo-sle-templates", "sdps"}


class _Connection(NamedTuple):
    """A multipoint slice, or one direction of a point-to-point slice."""

    target: Target
    traffic: TrafficSelector
    has_hub: bool
    # One for each SDP that has its own.
    objectives: list[Objectives]


class _Construct(NamedTuple):
    yang_node: YangNode
    sdp_ids: list[str]
    objectives: list[Objectives]
    is_point_to_multipoint: bool = False


def is_ietf(document: object) -> bool:
    return isinstance(document, dict) and not _TOP_LEVEL.isdisjoint(map(strip_module_prefix, document))


def parse_ietf_requests(document: Any, snapshot: NetworkSnapshot | None = None) -> list[SliceRequest]:
    """Return one request for each connectivity construct, or raise `InvalidInputError` naming every unsupported node.

    If `snapshot` is given, each host must be on the node that the document names.
    """
    context, snapshot = ParseContext(), snapshot or NetworkSnapshot()
    root = YangNode(document, "", context)
    for wrapper in ("data", "network-slice-services"):
        root = root.get_container(wrapper) if wrapper in root else root
    templates = Templates(root)
    services = {root.require_value("id"): root} if "sdps" in root else root.get_entries("slice-service")
    compiled_requests = [
        (entry, fields)
        for name, entry in services.items()
        for fields in _compile_service(name, entry, templates, snapshot)
    ]
    context.raise_rejections()
    if not compiled_requests:
        root.raise_error("there is no slice-service")
    return [SliceRequest.parse(fields, service.path) for service, fields in compiled_requests]


def _read_tagged_type(service: YangNode, is_layer_2: bool) -> str | None:
    tags = service.get_container("service-tags")
    types, layers = set(), ("l2", "l3") if is_layer_2 else ("l3",)
    for identity, tag in tags.get_entries("tag-type", "tag-type").items():
        kind = identity.removeprefix("service-tag-")
        for value in tag.get_values("tag-type-value") + tag.get_values("value"):
            if value.lower() in PROFILES and kind != "customer":
                types.add(value.lower())
            elif kind == "service" and value.lower().replace(" ", "").replace("layer", "l") not in layers:
                tags.reject(f"service tag {value[:100]!r}", "the tags are L3, eMBB, uRLLC, mMTC and, between VLANs, L2")
    if len(types) > 1:
        tags.raise_error(f"service-tags name several slice types: {', '.join(sorted(types))}")
    return types.pop() if types else None


def _compile_service(
    name: str, service: YangNode, templates: Templates, snapshot: NetworkSnapshot
) -> Iterator[dict[str, Any]]:
    require_admin_up(service)
    if "test-only" in service:
        service.ignore_keys("test-only")
        service.reject("test-only", "remove it, and use dry_run")
    connections = list(_read_connections(service, templates, snapshot))
    has_host = any(isinstance(end, str) for connection in connections for end in connection.traffic.endpoints)
    tagged_type = _read_tagged_type(service, not has_host)
    # A slice is bidirectional, so two opposite connections share one.
    slices: list[list[_Connection]] = []
    unpaired: dict[TrafficSelector, list[_Connection]] = {}
    for connection in connections:
        if opposite := unpaired.pop(connection.traffic.reversed(), None):
            opposite.append(connection)
        else:
            slices.append([connection])
            if len(connection.traffic.endpoints) == 2:
                unpaired[connection.traffic] = slices[-1]
    for directions in slices:
        target, traffic, has_hub, _ = directions[0]
        endpoints = traffic.list_request_endpoints()
        fields: dict[str, Any] = {
            "id": name + "".join(f".{part}" for part in target if part and len(slices) > 1),
            "match": None if traffic.match == TrafficMatch() else traffic.match,
            **_compile_sla([direction.objectives for direction in directions], tagged_type, service),
        }
        if len(endpoints) == 2:
            yield fields | {"source": endpoints[0], "destination": endpoints[1]}
        else:
            yield fields | {"endpoints": endpoints, "connectivity": "hub-and-spoke" if has_hub else "any-to-any"}


def _compile_sla(directions: list[list[Objectives]], tagged_type: str | None, service: YangNode) -> dict[str, Any]:
    """Return each direction's rate and the strictest bounds. Without a tag or a profile, the delay gives the type."""
    all_objectives = [objectives for direction in directions for objectives in direction]
    profile_name = next((objectives.profile for objectives in all_objectives if objectives.profile), None)
    rtt = min(filter(None, (objectives.max_rtt_ms for objectives in all_objectives)), default=None)
    if profile_name and not any("delay" in metric for objectives in all_objectives for metric in objectives.bounds):
        rtt = PROFILES[profile_name].max_rtt_ms
    slice_type = tagged_type or profile_name or ("urllc" if rtt and rtt <= PROFILES["urllc"].max_rtt_ms else "embb")
    profile = PROFILES[profile_name or slice_type]
    rates = [max(objectives.bandwidth_mbps or 0 for objectives in direction) for direction in directions]
    fields: dict[str, Any] = {
        "type": slice_type,
        "bandwidth_mbps": rates[0] or rates[-1] or profile.bandwidth_mbps,
        "max_rtt_ms": rtt,
    }
    if rates[-1] not in (0, fields["bandwidth_mbps"]):
        fields["reverse_bandwidth_mbps"] = rates[-1]
    if max_loss := min(filter(None, (objectives.max_loss for objectives in all_objectives)), default=None):
        fields["max_loss"] = max_loss
    if chains := [objectives.functions for objectives in all_objectives if objectives.functions]:
        if any(chain not in (chains[0], chains[0][::-1]) for chain in chains):
            service.reject("different service-functions for two directions", "both pass through one chain")
        chain = chains[0] if any(objectives.functions for objectives in directions[0]) else chains[0][::-1]
        fields["functions"] = [function.name for function in chain]
        if cores := [function.cpu for function in chain if function.cpu is not None]:
            fields["cpu"] = cores
    return fields


def _read_connections(service: YangNode, templates: Templates, snapshot: NetworkSnapshot) -> Iterator[_Connection]:
    sdps = {name: Sdp(sdp, snapshot) for name, sdp in service.get_container("sdps").get_entries("sdp").items()}
    if len(sdps) < 2:
        service.raise_error("a service needs two sdp entries")
    service_objectives = templates.resolve_objectives(service, Objectives({}))
    groups = service.get_container("connection-groups").get_entries("connection-group")
    members: dict[str, dict[str, None]] = {}
    for name, sdp in sdps.items():
        for group_name, _ in sdp.criteria:
            members.setdefault(group_name, {})[name] = None
    targets: set[Target] = set()
    for group_name, group in (groups or {"": service.get_container("connection-group")}).items():
        group.ignore_keys("connection-group-monitoring")
        kind = strip_module_prefix(group.get_value("connectivity-type") or "any-to-any")
        if kind not in ("point-to-point", "any-to-any", "hub-spoke"):
            group.reject(f"connectivity-type {kind[:100]}", "it is point-to-point, any-to-any or hub-spoke")
        group_objectives = templates.resolve_objectives(group, service_objectives)
        constructs: dict[str | None, _Construct] = {
            name: _read_construct(yang_node, templates, group_objectives)
            for name, yang_node in group.get_entries("connectivity-construct").items()
        } or {None: _Construct(group, list(members.get(group_name, sdps)), [group_objectives])}
        for construct_id, construct in constructs.items():
            target = (group_name, construct_id)
            targets |= {(group_name, None), target}
            ends = _order_sdps(construct, sdps, target, kind)
            has_hub = construct.is_point_to_multipoint or kind == "hub-spoke"
            yield _Connection(target, resolve_selector(ends, target), has_hub, construct.objectives)
    for sdp in sdps.values():
        if not sdp.is_used:
            sdp.yang_node.reject("an sdp with no connection")
        for target in sdp.criteria.keys() - targets:
            sdp.yang_node.reject(f"match-criterion for {'/'.join(filter(None, target))[:100]!r}", "no such connection")


def _order_sdps(construct: _Construct, sdps: dict[str, Sdp], target: Target, connectivity_type: str) -> list[Sdp]:
    """Return the SDPs of `construct`, with the sender or the hub first."""
    yang_node, sdp_ids = construct.yang_node, construct.sdp_ids
    for sdp_id in sdp_ids:
        if sdp_id not in sdps:
            yang_node.raise_error(f"there is no sdp {sdp_id[:100]!r}")
    if len(set(sdp_ids)) < max(2, len(sdp_ids)):
        yang_node.raise_error("a connection needs two or more SDPs, each listed once")
    ends = [sdps[sdp_id] for sdp_id in sdp_ids]
    if len(ends) == 2 or construct.is_point_to_multipoint:
        return ends
    if connectivity_type == "point-to-point":
        yang_node.raise_error(f"connectivity-type is point-to-point, but the connection has {len(ends)} SDPs")
    hubs = [sdp for sdp in ends if sdp.find_criterion(target).is_hub]
    if connectivity_type == "hub-spoke" and len(hubs) != 1:
        yang_node.reject(f"hub-spoke with {len(hubs)} hubs", "give one SDP the connection-group-sdp-role hub-role")
    return sorted(ends, key=lambda sdp: sdp not in hubs)


def _read_construct(construct: YangNode, templates: Templates, inherited: Objectives) -> _Construct:
    construct.ignore_keys("connectivity-construct-monitoring")
    require_admin_up(construct)
    objectives = templates.resolve_objectives(construct, inherited)
    if "p2mp-sender-sdp" in construct:
        sdp_ids = [construct.require_value("p2mp-sender-sdp"), *construct.get_values("p2mp-receiver-sdp")]
        return _Construct(construct, sdp_ids, [objectives], is_point_to_multipoint=True)
    if "a2a-sdp" in construct:
        entries = construct.get_entries("a2a-sdp", "sdp-id")
        own_objectives = [templates.resolve_objectives(entry, objectives) for entry in entries.values()]
        return _Construct(construct, list(entries), own_objectives)
    sdp_ids = [construct.require_value("p2p-sender-sdp"), construct.require_value("p2p-receiver-sdp")]
    return _Construct(construct, sdp_ids, [objectives])
