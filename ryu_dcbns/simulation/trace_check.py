"""Checks a whole trace against a network before any of it is simulated."""

import difflib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.spec import compile_request
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, compute_sample_indices, get_start_s
from ryu_dcbns.slicing.endpoints import normalize_host_name


class Arrival(NamedTuple):
    id: str
    time: float
    # Without its `usage_mbps`, so that no policy can read a sample before its time.
    request: SliceRequest
    usage_mbps: list[float] | None = None


def resolve_trace(network: Network, requests: Sequence[SliceRequest]) -> list[Arrival]:
    """A request without an id is named after its index. One without a time arrives with the request before it."""
    names = {node.id for node in network.nodes}
    names.update(name for host in network.hosts for name in (host.id, host.ip, host.mac) if name)
    id_counts = Counter(request.id for request in requests)
    arrivals, now = [], 0.0
    for index, request in enumerate(requests):
        request_id = request.id or f"r{index}"
        while request.id is None and request_id in id_counts:
            request_id += "'"
        if id_counts[request_id] > 1:
            raise InvalidInputError(f"{id_counts[request_id]} requests have the id {request_id!r}")
        if request.arrival_s is not None:
            if request.arrival_s < now:
                raise InvalidInputError(
                    f"request {request_id} arrives at {request.arrival_s:g} s, before the previous request"
                )
            now = request.arrival_s
        for field, name in compile_request(request).endpoints.items():
            if name not in names and normalize_host_name(name) not in names:
                close = difflib.get_close_matches(name.lower(), sorted(names), n=1)
                hint = f" (did you mean {close[0]!r}?)" if close else ""
                subject = f"{field if request.is_chain else 'endpoint'} {name!r}"
                raise InvalidInputError(f"request {request_id}: {subject} is no node or host of the network{hint}")
        arrival = Arrival(request_id, now, request)
        arrivals.append(arrival if request.usage_mbps is None else _separate_usage(arrival, request.usage_mbps))
    return arrivals


def _separate_usage(arrival: Arrival, samples: list[float]) -> Arrival:
    request = arrival.request.model_copy(update={"usage_mbps": None})
    if request.availability == 1:
        return arrival._replace(request=request)
    if request.lifetime_s is None:
        raise InvalidInputError(f"request {arrival.id}: usage_mbps needs lifetime_s")
    start_s = get_start_s(request, arrival.time)
    if len(samples) < (sample_count := len(compute_sample_indices(start_s, request.lifetime_s))):
        raise InvalidInputError(
            f"request {arrival.id}: usage_mbps has {len(samples)} samples and needs {sample_count}, "
            f"one for each multiple of {TRACE_INTERVAL_S:g} s in its lifetime"
        )
    return arrival._replace(request=request, usage_mbps=samples)
