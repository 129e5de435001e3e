"""Store format 3: a JSON object for each slice. Its field names are fixed here, apart from the model's classes."""

from typing import NotRequired, TypedDict

from pydantic import TypeAdapter
from pydantic_core import to_json

from ryu_dcbns.model.connection import ConnectionLabels, Endpoint, Hop, ReceiveMeter, SegmentHops, SwitchPort
from ryu_dcbns.model.embedding import Embedding, Path, Route, Tree
from ryu_dcbns.model.function import FunctionInstance
from ryu_dcbns.model.network import Role
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.slice import PublicState, Slice
from ryu_dcbns.model.spec import compile_request


class HostRecord(TypedDict):
    name: str
    ip: str
    mac: str
    node: str
    dpid: int
    port: int
    role: Role
    vlan: int


class RouteRecord(TypedDict):
    nodes: tuple[str, ...]
    links: tuple[str, ...]
    # Only in a tree.
    parent_indices: NotRequired[tuple[int, ...]]


class EmbeddingRecord(TypedDict):
    node_mapping: dict[str, str]
    link_mapping: list[RouteRecord]
    backups: dict[int, RouteRecord]


class HopRecord(TypedDict):
    link: str
    tail_dpid: int
    tail_port: int
    head_dpid: int
    head_port: int
    tag: int
    return_tag: int


class SegmentRecord(TypedDict):
    primary: list[HopRecord]
    backup: list[HopRecord]


class ReceiveMeterRecord(TypedDict):
    dpid: int
    end_index: int
    meter_id: int


class LabelsRecord(TypedDict):
    number: int
    meter_ids: tuple[int, ...]
    segments: list[SegmentRecord]
    receive_meters: list[ReceiveMeterRecord]
    # By datapath id.
    group_bits: dict[int, int]


class FunctionRecord(TypedDict):
    id: str
    name: str
    node: str
    cpu: float
    dpid: int
    ports: tuple[int, int]


class SliceRecord(TypedDict):
    id: str
    request: SliceRequest
    address: str
    created_at: float
    hosts: dict[str, HostRecord]
    embedding: EmbeddingRecord | None
    rtt_ms: float | None
    allocation: list[LabelsRecord] | None
    state: PublicState
    reason: str | None
    moves: int
    excluded_links: list[str]
    excluded_until: float
    # These are left out at their defaults.
    held_until: NotRequired[float]
    link_addresses: NotRequired[tuple[str, ...]]
    function_instances: NotRequired[dict[str, FunctionRecord]]


_SLICE_RECORD = TypeAdapter(SliceRecord)


def encode_slice(slice_: Slice) -> str:
    embedding, allocation = slice_.embedding, slice_.allocation
    record: SliceRecord = {
        "id": slice_.id,
        "request": slice_.request,
        "address": slice_.address,
        "created_at": slice_.created_at,
        "hosts": {key: _encode_host(host) for key, host in slice_.hosts.items()},
        "embedding": embedding and _encode_embedding(embedding),
        "rtt_ms": slice_.rtt_ms,
        "allocation": None if allocation is None else [_encode_labels(labels) for labels in allocation],
        "state": slice_.state,
        "reason": slice_.reason,
        "moves": slice_.moves,
        "excluded_links": sorted(slice_.excluded_links),
        "excluded_until": slice_.excluded_until,
    }
    if slice_.held_until is not None:
        record["held_until"] = slice_.held_until
    if slice_.link_addresses:
        record["link_addresses"] = slice_.link_addresses
    if slice_.function_instances:
        record["function_instances"] = {key: _encode_function(each) for key, each in slice_.function_instances.items()}
    return to_json(record).decode()


def decode_slice(body: str) -> Slice:
    """Raise `pydantic.ValidationError` if `body` is not a slice record."""
    record = _SLICE_RECORD.validate_json(body)
    embedding, allocation = record["embedding"], record["allocation"]
    return Slice(
        record["id"],
        compile_request(record["request"]),
        record["address"],
        record["created_at"],
        {key: _decode_host(host) for key, host in record["hosts"].items()},
        _decode_embedding(embedding) if embedding else None,
        record["rtt_ms"],
        None if allocation is None else tuple([_decode_labels(labels) for labels in allocation]),
        record["state"],
        record["reason"],
        record["moves"],
        frozenset(record["excluded_links"]),
        record["excluded_until"],
        record.get("held_until"),
        record.get("link_addresses", ()),
        {key: FunctionInstance(**each) for key, each in record.get("function_instances", {}).items()},
    )


def _encode_host(host: Endpoint) -> HostRecord:
    name, ip, mac, node, (dpid, port), role, vlan = host
    return {"name": name, "ip": ip, "mac": mac, "node": node, "dpid": dpid, "port": port, "role": role, "vlan": vlan}


def _decode_host(host: HostRecord) -> Endpoint:
    port = SwitchPort(host["dpid"], host["port"])
    return Endpoint(host["name"], host["ip"], host["mac"], host["node"], port, host["role"], host["vlan"])


def _encode_function(instance: FunctionInstance) -> FunctionRecord:
    return {
        "id": instance.id,
        "name": instance.name,
        "node": instance.node,
        "cpu": instance.cpu,
        "dpid": instance.dpid,
        "ports": instance.ports,
    }


def _encode_embedding(embedding: Embedding) -> EmbeddingRecord:
    return {
        "node_mapping": embedding.node_mapping,
        "link_mapping": [_encode_route(route) for route in embedding.link_mapping],
        "backups": {index: _encode_route(route) for index, route in embedding.backups.items()},
    }


def _decode_embedding(record: EmbeddingRecord) -> Embedding:
    routes = tuple([_decode_route(route) for route in record["link_mapping"]])
    backups = {index: _decode_route(route) for index, route in record["backups"].items()}
    return Embedding(record["node_mapping"], routes, backups)


def _encode_route(route: Route) -> RouteRecord:
    if isinstance(route, Tree):
        return {"nodes": route.nodes, "links": route.links, "parent_indices": route.parent_indices}
    return {"nodes": route.nodes, "links": route.links}


def _decode_route(record: RouteRecord) -> Route:
    if "parent_indices" in record:
        return Tree(record["nodes"], record["links"], record["parent_indices"])
    return Path(record["nodes"], record["links"])


def _encode_labels(labels: ConnectionLabels) -> LabelsRecord:
    return {
        "number": labels.number,
        "meter_ids": labels.meter_ids,
        "segments": [
            {"primary": _encode_hops(segment.primary), "backup": _encode_hops(segment.backup)}
            for segment in labels.segments
        ],
        "receive_meters": [
            {"dpid": dpid, "end_index": end_index, "meter_id": meter_id}
            for dpid, end_index, meter_id in labels.receive_meters
        ],
        "group_bits": dict(labels.group_bits),
    }


def _decode_labels(record: LabelsRecord) -> ConnectionLabels:
    segments = [SegmentHops(_decode_hops(each["primary"]), _decode_hops(each["backup"])) for each in record["segments"]]
    receive_meters = [ReceiveMeter(**meter) for meter in record["receive_meters"]]
    group_bits = tuple(record["group_bits"].items())
    return ConnectionLabels(record["number"], record["meter_ids"], tuple(segments), tuple(receive_meters), group_bits)


def _encode_hops(hops: tuple[Hop, ...]) -> list[HopRecord]:
    return [
        {
            "link": hop.link,
            "tail_dpid": hop.tail.dpid,
            "tail_port": hop.tail.port,
            "head_dpid": hop.head.dpid,
            "head_port": hop.head.port,
            "tag": hop.tag,
            "return_tag": hop.return_tag,
        }
        for hop in hops
    ]


def _decode_hops(records: list[HopRecord]) -> tuple[Hop, ...]:
    hops = []
    for hop in records:
        tail, head = SwitchPort(hop["tail_dpid"], hop["tail_port"]), SwitchPort(hop["head_dpid"], hop["head_port"])
        hops.append(Hop(hop["link"], tail, head, hop["tag"], hop["return_tag"]))
    return tuple(hops)
