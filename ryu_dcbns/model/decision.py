"""The engine's inputs and outputs: demands, scored candidates, rejections and measured outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.spec import DESTINATION, SOURCE, SliceSpec, compile_request


@dataclass(frozen=True, slots=True)
class Demand:
    """A request whose endpoints are resolved to node ids."""

    request: SliceRequest
    source: str | None
    destination: str | None
    # The nodes allowed for the last function when there is no destination, by index. `None` allows all.
    end_nodes: NDArray[np.bool_] | None = None
    avoid_links: frozenset[str] = frozenset()
    # The slice is already admitted: the policy may not decline it, and it is not a new arrival.
    is_admitted: bool = False
    # The node of each endpoint of a graph or multipoint request. By default, each names a node itself.
    pinned_nodes: Mapping[str, str] | None = None
    # Saves compiling `request` again.
    compiled_spec: SliceSpec | None = None
    # By function of a graph: the nodes that it may be on, by index. A function that is absent may be on any.
    allowed_nodes: Mapping[str, NDArray[np.bool_]] | None = None
    # A statistical slice's `request` has this share of its full rates, and earns this multiple of what they would.
    rate_share: float = 1.0
    revenue_factor: float = 1.0

    @property
    def spec(self) -> SliceSpec:
        spec, request = self.compiled_spec, self.request
        if spec and spec.request is request:
            return spec
        if (request.source is None, request.destination is None) != (self.source is None, self.destination is None):
            request = request.model_copy(update={"source": self.source, "destination": self.destination})
        return compile_request(request)

    @property
    def endpoint_nodes(self) -> Mapping[str, str]:
        """The substrate node of each of `spec.endpoints`."""
        if self.request.is_chain:
            return {key: node for key, node in ((SOURCE, self.source), (DESTINATION, self.destination)) if node}
        return self.pinned_nodes or self.spec.endpoints


class ScoredCandidate(BaseModel):
    kind: str = Field(description="The search that proposed it")
    route: list[str] = Field(description="A chain's nodes; empty for a graph or multipoint slice")
    function_nodes: list[str]
    node_mapping: dict[str, str] = Field(description="The node of each virtual node")
    link_mapping: list[list[str] | list[tuple[str, str]]] = Field(
        description="For each virtual link, the nodes of its path or the (parent, child) pairs of its tree"
    )
    rtt_ms: float = Field(description="Of the chain, or else of the slowest path")
    score: float = Field(description="Expected reward")
    uncertainty: float = Field(description="Half-width of the confidence bound on the score")
    chosen: bool


class Rejection(BaseModel):
    reason: str = Field(description="The cause, and the changes that would fit")
    constraint: str = Field(description="The request field at fault, or `route`, `policy` or `id`")
    links: list[str] = []
    nodes: list[str] = []
    would_fit: dict[str, float | str] = Field({}, description="Request fields; changing any one to this value fits")
    candidates: list[ScoredCandidate] = []


class AdmissionRejectedError(DcbnsError):
    """A well-formed request that admission control rejects."""

    def __init__(self, rejection: Rejection) -> None:
        super().__init__(rejection.reason)
        self.rejection = rejection


@dataclass(frozen=True, slots=True)
class Outcome:
    """A slice's SLA measurement over the last few seconds. An idle slice has no outcome."""

    request: SliceRequest
    # `None` for a graph or multipoint slice.
    placement: Placement | None
    violated: bool
    # The links at which measurement located the loss or delay.
    blamed_links: tuple[str, ...] = ()
    # False if it was not violated, but carried too few packets to show that its links are healthy.
    conclusive: bool = True
    embedding: Embedding | None = None

    @property
    def route_links(self) -> Sequence[str]:
        """The links that its packets crossed."""
        return self.placement.route_links if self.placement else self.embedding.primary_links if self.embedding else ()
