"""The `nodes` and `links` of a graph request."""

from collections import Counter
from collections.abc import Sequence
from operator import is_none
from typing import Annotated, Self

from pydantic import Field, model_validator

from ryu_dcbns.model.classifier import RequestEndpoint, TrafficMatch
from ryu_dcbns.model.schema import NOT_BOOLEAN, Amount, FieldError, Name, Schema

MAX_VIRTUAL_NODES = 64
MAX_VIRTUAL_LINKS = 512
# The smallest cgroup quota is 1 ms in a period of 100 ms.
MIN_FUNCTION_CORES = 0.01

# A meter counts in whole kbit/s, in 32 bits.
Bandwidth = Annotated[float, Field(ge=0.001, le=4_000_000), NOT_BOOLEAN]


class RequestNode(Schema):
    """An endpoint that is pinned to a host or node, or a function that the solver places."""

    id: Name
    endpoint: RequestEndpoint | None = Field(None, description="A host's IP, MAC or name, a node id, or a VLAN")
    cpu: Amount | None = Field(None, description="Cores of a function")
    function: Name | None = Field(None, exclude_if=is_none, description="The catalog's name of the function to run")

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.endpoint is None) == (self.cpu is None):
            raise ValueError(f"node {self.id!r} needs either endpoint or cpu" + ", not both" * (self.cpu is not None))
        if self.function and (self.cpu or 0) < MIN_FUNCTION_CORES:
            raise ValueError(f"node {self.id!r} runs a function, so it needs cpu of at least {MIN_FUNCTION_CORES}")
        return self


class RequestLink(Schema):
    source: Name
    target: Name
    bandwidth_mbps: Bandwidth = Field(description="From source to target")
    reverse_bandwidth_mbps: Bandwidth | None = Field(None, description="From target to source; default bandwidth_mbps")
    max_rtt_ms: Amount | None = Field(None, description="Defaults to the request's max_rtt_ms")
    match: TrafficMatch | None = Field(None, exclude_if=is_none, description="As source sends it")


def check_graph(nodes: Sequence[RequestNode], links: Sequence[RequestLink]) -> None:
    """Raise `FieldError` unless the ids are unique, each link joins two different nodes, and the graph is connected."""
    neighbours: dict[str, list[str]] = {node.id: [] for node in nodes}
    if len(neighbours) < len(nodes):
        node_id, count = Counter(node.id for node in nodes).most_common(1)[0]
        raise FieldError(f"node id {node_id!r} is used {count} times", "nodes")
    for index, link in enumerate(links):
        for end in (link.source, link.target):
            if end not in neighbours:
                raise FieldError(
                    f"link {link.source}-{link.target} names {end!r}, which is not in nodes", "links", index
                )
        if link.source == link.target:
            raise FieldError(f"link {link.source}-{link.target} joins a node to itself", "links", index)
        neighbours[link.source].append(link.target)
        neighbours[link.target].append(link.source)
    stack = [nodes[0].id]
    while stack:
        stack += neighbours.pop(stack.pop(), ())
    for index, node in enumerate(nodes):
        if node.id in neighbours:
            message = f"the graph is disconnected: no links lead from node {nodes[0].id!r} to node {node.id!r}"
            raise FieldError(message, "nodes", index)
