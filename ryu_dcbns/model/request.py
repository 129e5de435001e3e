"""What a client requests. One schema serves HTTP, the command line and trace files."""

from datetime import UTC, datetime
from operator import is_none, not_
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ryu_dcbns.model.classifier import RequestEndpoint, TrafficMatch, VlanEndpoint
from ryu_dcbns.model.graph_request import (
    MAX_VIRTUAL_LINKS,
    MAX_VIRTUAL_NODES,
    MIN_FUNCTION_CORES,
    Bandwidth,
    RequestLink,
    RequestNode,
    check_graph,
)
from ryu_dcbns.model.schema import (
    NOT_BOOLEAN,
    UNION_TAGS,
    Amount,
    FieldError,
    Name,
    PositiveAmount,
    Schema,
    accept_spellings,
)

SliceTypeName = Literal["embb", "urllc", "mmtc"]
# In the order of their 3GPP slice/service type (SST) numbers, 1 to 3.
SLICE_TYPES: tuple[SliceTypeName, ...] = ("embb", "urllc", "mmtc")
MAX_FUNCTIONS = 64
MAX_ROUTE_LINKS = 255
MAX_VIA_NODES = 8
MAX_AVOIDED = 1024
MAX_USAGE_SAMPLES = 1_000_000
DEFAULT_MAX_LOSS = 0.01
DEFAULT_FUNCTION_CORES = 1.0

_CHAIN_FIELDS = ("source", "destination", "functions", "cpu", "reverse_bandwidth_mbps", "via")
_TYPE_SPELLINGS = {spelling: name for sst, name in enumerate(SLICE_TYPES, 1) for spelling in (name, str(sst))}
_EARLIEST_START, _LATEST_START = datetime(1970, 1, 1, tzinfo=UTC), datetime(3000, 1, 1, tzinfo=UTC)


def _check_url_segment(name: str) -> str:
    if "/" in name or name in (".", ".."):
        raise ValueError("is part of the slice's URL, so it cannot hold '/' or be '.' or '..'")
    return name


def _check_start(time: datetime) -> datetime:
    if not _EARLIEST_START <= time < _LATEST_START:
        raise ValueError(f"should be between the years {_EARLIEST_START.year} and {_LATEST_START.year}")
    return time.astimezone(UTC)


def format_time(time: datetime | float) -> str:
    """Return a UTC time, or Unix seconds, in RFC 3339."""
    return (time if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)).isoformat()[:-6] + "Z"


def _wrap_name(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


_ACCEPT_ONE_NAME = BeforeValidator(_wrap_name, json_schema_input_type=list[str] | str)

SliceType = Annotated[SliceTypeName, accept_spellings(_TYPE_SPELLINGS)]
StartTime = Annotated[AwareDatetime, AfterValidator(_check_start), PlainSerializer(format_time, str)]
Functions = Annotated[
    Annotated[int, Field(ge=0, le=MAX_FUNCTIONS), NOT_BOOLEAN, Tag(UNION_TAGS[0])]
    | Annotated[list[Name], Field(max_length=MAX_FUNCTIONS), Tag(UNION_TAGS[1])],
    Discriminator(lambda value: UNION_TAGS[isinstance(value, list | tuple)]),
]
LossShare = Annotated[float, Field(ge=0, le=1), NOT_BOOLEAN]
Availability = Annotated[float, Field(gt=0, le=1), NOT_BOOLEAN]
ViaNodes = Annotated[list[Name], Field(max_length=MAX_VIA_NODES), _ACCEPT_ONE_NAME]
AvoidedNames = Annotated[list[Name], Field(max_length=MAX_AVOIDED), _ACCEPT_ONE_NAME]
UsageSamples = Annotated[list[Annotated[float, Field(ge=0, le=1e9, strict=True)]], Field(max_length=MAX_USAGE_SAMPLES)]
LinkCount = Annotated[int, Field(ge=0, le=1_000_000), NOT_BOOLEAN]
Priority = Annotated[int, Field(ge=-1_000_000, le=1_000_000), NOT_BOOLEAN]
RequestNodes = Annotated[list[RequestNode], Field(min_length=1, max_length=MAX_VIRTUAL_NODES)]
RequestLinks = Annotated[list[RequestLink], Field(max_length=MAX_VIRTUAL_LINKS)]
Connectivity = Literal["any-to-any", "hub-and-spoke"]


def _hide_default(schema: dict[str, Any]) -> None:
    schema.pop("default", None)


class SliceRequest(Schema):
    """A service function chain, a graph (`nodes` and `links`), or a multipoint slice (`endpoints`)."""

    id: Annotated[Name, AfterValidator(_check_url_segment)] | None = Field(None, description="The client's own name")
    type: SliceType = Field(description="embb, urllc or mmtc in any case, or SST 1, 2 or 3")
    source: RequestEndpoint | None = Field(None, description="A host's IP, MAC or name, a node id, or a VLAN")
    destination: RequestEndpoint | None = Field(None, description="As source; without one the agent picks a server")
    functions: Functions | None = Field(
        None, exclude_if=is_none, description="The catalog's names of the functions to run, or a count of reservations"
    )
    cpu: list[Amount] = Field(default_factory=list, max_length=MAX_FUNCTIONS, description="Cores for each function")
    bandwidth_mbps: Bandwidth = Field(
        0.0,
        exclude_if=not_,
        json_schema_extra=_hide_default,
        description="Guaranteed, and the cap, in each direction. Required, except in a graph.",
    )
    max_rtt_ms: Amount | None = Field(None, description="Bound on twice the sum of the route's link delays")
    max_links: LinkCount | None = Field(None, description="Bound on the route's length")
    lifetime_s: PositiveAmount | None = Field(None, description="Released after this; absent means until deleted")
    arrival_s: Annotated[float, Field(ge=0), NOT_BOOLEAN] | None = Field(None, description="In traces only")
    match: TrafficMatch | None = None
    direct: bool = Field(True, description="Also carry traffic between the two hosts' own addresses")
    priority: Priority = Field(0, description="Higher is rerouted first after a failure")
    preempt: bool = Field(False, description="May preempt slices of lower priority")
    protected: bool = Field(False, description="Reserve a backup route")
    nodes: RequestNodes | None = Field(None, exclude_if=is_none, description="A graph's endpoints and functions")
    links: RequestLinks | None = Field(None, exclude_if=is_none, description="A graph's virtual links")
    endpoints: Annotated[list[RequestEndpoint], Field(min_length=2, max_length=MAX_VIRTUAL_NODES)] | None = Field(
        None, exclude_if=is_none, description="Multipoint sites, each with bandwidth_mbps in total"
    )
    connectivity: Connectivity | None = Field(
        None, exclude_if=is_none, description="Of endpoints; a hub is listed first"
    )
    reverse_bandwidth_mbps: Bandwidth | None = Field(
        None, exclude_if=is_none, description="The rate towards the source; default bandwidth_mbps"
    )
    max_loss: LossShare = Field(
        DEFAULT_MAX_LOSS, exclude_if=DEFAULT_MAX_LOSS.__eq__, description="Bound on the share of lost packets"
    )
    availability: Availability = Field(
        1.0, exclude_if=(1.0).__eq__, description="Below 1, the share of intervals in which its traffic is carried"
    )
    tenant: Name | None = Field(None, exclude_if=is_none, description="The owner")
    start_at: StartTime | None = Field(None, exclude_if=is_none, description="RFC 3339; lifetime_s counts from then")
    via: ViaNodes | None = Field(None, exclude_if=is_none, description="Nodes that a chain passes, in this order")
    avoid: AvoidedNames | None = Field(None, exclude_if=is_none, description="Nodes and links to stay off")
    disjoint_from: Name | None = Field(None, exclude_if=is_none, description="A slice with which to share no link")
    usage_mbps: UsageSamples | None = Field(None, exclude_if=is_none, description="In traces only: its traffic")

    @field_validator("cpu", mode="before", json_schema_input_type=list[Amount] | Amount)
    @classmethod
    def _broadcast_cpu(cls, cpu: object, info: ValidationInfo) -> object:
        if isinstance(cpu, list | tuple):
            return cpu
        functions = info.data.get("functions")
        count = 1 if functions is None else functions if isinstance(functions, int) else len(functions)
        return [] if cpu is None else [cpu] * count

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.nodes:
            self._reject_fields("a graph", *_CHAIN_FIELDS, "match", "bandwidth_mbps", "endpoints", "connectivity")
            check_graph(self.nodes, self.links or ())
        elif self.endpoints:
            self._check_multipoint(self.endpoints)
        else:
            if self.links or self.connectivity:
                self._reject_fields("a chain", "links", "connectivity")
            if self.functions is not None:
                self._normalize_functions(self.functions)
            if self.bandwidth_mbps and not self.cpu and not (self.source and self.destination):
                raise ValueError("a slice needs cpu for at least one function, or both a source and a destination")
        if not self.bandwidth_mbps and not self.nodes:
            raise ValueError("bandwidth_mbps is required")
        if self.via and (conflicts := [node for node in self.via if node in (self.avoid or ())]):
            raise FieldError(f"node {conflicts[0]!r} is in both via and avoid", "avoid")
        if self.disjoint_from and self.disjoint_from == self.id:
            raise FieldError("disjoint_from names the slice itself", "disjoint_from")
        return self

    def _check_multipoint(self, endpoints: list[str | VlanEndpoint]) -> None:
        self._reject_fields("a multipoint slice", *_CHAIN_FIELDS, "links")
        names = list(map(str, endpoints))
        if repeated := [name for name in names if names.count(name) > 1]:
            raise FieldError(f"endpoint {repeated[0]!r} is listed more than once", "endpoints")
        if (match := self.match) and (match.source_port or match.destination_port or match.ip_version):
            raise FieldError("a multipoint slice has no source, so its match takes only protocol and dscp", "match")

    def _normalize_functions(self, functions: int | list[str]) -> None:
        """Leave `functions` as names or `None`, since `cpu` holds the count. The model is frozen, hence `__dict__`."""
        names = None if isinstance(functions, int) else functions or None
        count = functions if isinstance(functions, int) else len(functions)
        self.__dict__.update(functions=names, cpu=self.cpu or [DEFAULT_FUNCTION_CORES] * len(names or ()))
        if count != len(self.cpu):
            stated = f"names {count}" if names else f"is {count}"
            raise ValueError(f"functions {stated}, but cpu gives cores for {len(self.cpu)}")
        if names and min(self.cpu) < MIN_FUNCTION_CORES:
            raise FieldError(f"a function that runs needs cpu of at least {MIN_FUNCTION_CORES}", "cpu")

    def _reject_fields(self, shape: str, *fields: str) -> None:
        for field in fields:
            if getattr(self, field):
                hint = "" if shape != "a chain" else f"; it needs {'nodes' if field == 'links' else 'endpoints'}"
                raise FieldError(f"{field} does not apply to {shape}{hint}", field)

    @property
    def is_chain(self) -> bool:
        return self.nodes is None and self.endpoints is None

    @property
    def segments(self) -> int:
        """The number of virtual links: for a multipoint slice, that of a tree over its endpoints."""
        if self.nodes or self.endpoints:
            return len(self.endpoints) - 1 if self.endpoints else len(self.links or ())
        return len(self.cpu) - 1 + (self.source is not None) + (self.destination is not None)

    @property
    def endpoint_names(self) -> list[str]:
        """The hosts and nodes that it names, without its VLAN endpoints."""
        names = (
            [node.endpoint for node in self.nodes] if self.nodes else self.endpoints or (self.source, self.destination)
        )
        return [name for name in names if isinstance(name, str)]

    @property
    def function_count(self) -> int:
        return sum([node.cpu is not None for node in self.nodes]) if self.nodes else len(self.cpu)

    @property
    def peak_mbps(self) -> float:
        """The rate of a chain's faster direction."""
        return max(self.bandwidth_mbps, self.reverse_bandwidth_mbps or 0.0)

    @property
    def total_cpu(self) -> float:
        return sum([node.cpu or 0.0 for node in self.nodes] if self.nodes else self.cpu)

    @property
    def total_mbps(self) -> float:
        """The sum of the virtual links' rates, each the mean of its two directions."""
        if self.links:
            return (
                sum([link.bandwidth_mbps + (link.reverse_bandwidth_mbps or link.bandwidth_mbps) for link in self.links])
                / 2
            )
        return self.segments * (self.bandwidth_mbps + (self.reverse_bandwidth_mbps or self.bandwidth_mbps)) / 2


class SliceChange(Schema):
    """The fields of a live slice that can change. `null` removes a bound."""

    bandwidth_mbps: Bandwidth | None = None
    cpu: Annotated[list[Amount], Field(max_length=MAX_FUNCTIONS)] | Amount | None = None
    max_rtt_ms: Amount | None = None
    max_links: LinkCount | None = None
    lifetime_s: PositiveAmount | None = Field(None, description="Counted from the slice's start")
    priority: Priority | None = None
    preempt: bool | None = None
    protected: bool | None = None
    nodes: RequestNodes | None = Field(None, description="Replaces a graph's nodes; its endpoints must stay the same")
    links: RequestLinks | None = Field(None, description="Replaces a graph's links")
    reverse_bandwidth_mbps: Bandwidth | None = None
    max_loss: LossShare | None = None
    availability: Availability | None = None
    start_at: StartTime | None = Field(None, description="Only while the slice is scheduled; null starts it now")
    via: ViaNodes | None = None
    avoid: AvoidedNames | None = None
    disjoint_from: Name | None = None

    def apply_to(self, request: SliceRequest) -> SliceRequest:
        fields = request.model_dump() | self.model_dump(exclude_unset=True)
        for field in ("max_loss", "availability"):
            if fields.get(field, 0) is None:
                del fields[field]
        if isinstance(self.cpu, float):
            fields.setdefault("functions", len(request.cpu) or 1)
        return SliceRequest.parse(fields)
