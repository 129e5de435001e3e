"""The traffic that a replay sends in a slice: its flows, and how their rates change over time."""

from itertools import pairwise
from typing import Any, NamedTuple

from ryu_dcbns.model.connection import list_link_groups
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.spec import DESTINATION, SOURCE, compile_request
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, compute_sample_indices, get_full_mbps


class Flow(NamedTuple):
    """From one virtual node to another, at the slice's full rate."""

    source: str
    target: str
    mbps: float
    # In a graph, the index of the connection that carries it.
    connection_index: int | None = None

    def find_addresses(self, document: dict[str, Any]) -> tuple[str, str, str]:
        """Return the sender's, the receiver's and the destination address, from the API's document of the slice."""
        if "hosts" not in document:
            return document["source_ip"], document["server"], document["address"]
        sender, receiver = (document["hosts"][node_id]["ip"] for node_id in (self.source, self.target))
        index = self.connection_index
        return sender, receiver, receiver if index is None else document["connections"][index]["address"]


def list_flows(request: SliceRequest) -> list[Flow]:
    """One flow forwards on each connection. Sites each send to the next, and spokes share the hub's rate."""
    mbps = request.bandwidth_mbps
    if request.is_chain:
        return [Flow(SOURCE, DESTINATION, mbps)]
    if request.endpoints:
        first, *others = map(str, request.endpoints)
        if request.connectivity == "hub-and-spoke":
            return [Flow(spoke, first, mbps / len(others)) for spoke in others]
        return [Flow(source, target, mbps) for source, target in pairwise([first, *others, first])]
    return [
        Flow(group.members[0].node_id, group.members[1].node_id, group.members[0].send_mbps, index)
        for index, group in enumerate(list_link_groups(compile_request(request)))
    ]


def list_usage_shares(request: SliceRequest) -> list[tuple[float, float]]:
    """Return each sample of `usage_mbps` as the trace time from which it holds, and its share of the full rate."""
    if not (request.usage_mbps and request.lifetime_s):
        return []
    arrival_s, full_mbps = request.arrival_s or 0.0, get_full_mbps(request)
    later_indices = compute_sample_indices(arrival_s, request.lifetime_s)[1:]
    times = [arrival_s, *(index * TRACE_INTERVAL_S for index in later_indices)]
    return [(time, mbps / full_mbps) for time, mbps in zip(times, request.usage_mbps, strict=False)]
