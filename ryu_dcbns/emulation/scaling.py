"""Adapts a simulator's network and trace to what a lab on this machine can run."""

import itertools
import math
from collections.abc import Sequence
from statistics import fmean

from mininet_topos.plan import LabPlan
from ryu_dcbns.emulation.flows import list_flows
from ryu_dcbns.model.classifier import RequestEndpoint, TrafficMatch
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import TIERS, Host, Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.schema import Schema
from ryu_dcbns.model.spec import compile_request
from ryu_dcbns.model.topology import Topology
from ryu_dcbns.model.usage import TRACE_INTERVAL_S, compute_sample_indices, get_full_mbps
from ryu_dcbns.simulation.metrics import Record
from ryu_dcbns.simulation.trace_check import resolve_trace
from ryu_dcbns.slicing.endpoints import normalize_host_name

# Meters count in whole kbit/s. Down to this rate, their minimum burst compensates for the rounding.
MIN_SLICE_MBPS = 0.002


def prepare_inputs(network: Network, requests: Sequence[SliceRequest]) -> tuple[Network, list[SliceRequest]]:
    """Fill in defaults, give each request an id and a time from zero, and resolve its endpoints to hosts."""
    network = LabPlan(_apply_defaults(network)).network
    arrivals = resolve_trace(network, requests)
    hosts = list(network.hosts)
    host_ids = {name: host.id for host in hosts for name in (host.id, host.ip, host.mac)}
    nodes_by_host = {host.id: host.node for host in hosts}
    used_names = {*host_ids, *(node.id for node in network.nodes)}
    unused_names = (name for number in itertools.count(1) if (name := f"h{number}") not in used_names)

    def resolve_host(endpoint: str, excluded_hosts: Sequence[str]) -> str:
        named_host = host_ids.get(normalize_host_name(endpoint))
        node = nodes_by_host.get(named_host or "", endpoint)
        users = (host.id for host in hosts if (host.node, host.role) == (node, "user"))
        host_id = next(
            (name for name in itertools.chain([named_host], users) if name not in (None, *excluded_hosts)), None
        )
        if host_id is None:
            hosts.append(Host(id=(host_id := next(unused_names)), node=node, role="user"))
        return host_id

    def resolve_endpoints(request: SliceRequest) -> dict[str, object]:
        """Give each endpoint its own host. Traffic goes to each slice's own address, so it needs no match."""
        used_hosts: list[str] = []

        def resolve_next(endpoint: RequestEndpoint | None) -> str | None:
            if endpoint is not None:
                used_hosts.append(resolve_host(str(endpoint), used_hosts))
            return None if endpoint is None else used_hosts[-1]

        if request.endpoints:
            # Sites have only their own addresses, so a DSCP tells apart the slices that share two of them.
            return {"endpoints": list(map(resolve_next, request.endpoints)), "match": TrafficMatch(dscp=next(dscps))}
        if request.nodes:
            nodes = [node.model_copy(update={"endpoint": resolve_next(node.endpoint)}) for node in request.nodes]
            links = [link.model_copy(update={"match": None}) for link in request.links or ()]
            return {"nodes": nodes, "links": links, "direct": False}
        source, destination = resolve_next(request.source), resolve_next(request.destination)
        return {"source": source, "destination": destination, "direct": False, "match": None}

    prepared, dscps, start_s = [], itertools.cycle(range(1, 64)), arrivals[0].time
    if any(request.usage_mbps for request in requests):
        start_s -= start_s % TRACE_INTERVAL_S
    for name, time, request, usage_mbps in arrivals:
        _check_replayable(name, request)
        fields = {"id": name, "arrival_s": time - start_s, "usage_mbps": usage_mbps}
        prepared.append(request.model_copy(update=fields | resolve_endpoints(request)))
    return network.model_copy(update={"hosts": hosts}), prepared


def compute_bandwidth_scale(requests: Sequence[SliceRequest], records: Sequence[Record], total_mbps: float) -> float:
    """Return the factor that limits peak demand to `total_mbps`: a power of two, which preserves rounding."""
    changes = []
    for request in itertools.compress(requests, (record.accepted for record in records)):
        start, mbps = request.arrival_s or 0.0, sum(flow.mbps for flow in list_flows(request))
        if request.usage_mbps:
            mbps *= fmean(request.usage_mbps) / get_full_mbps(request)
        changes += [(start, mbps), (start + (request.lifetime_s or math.inf), -mbps)]
    peak_mbps = max(itertools.accumulate((change for _, change in sorted(changes)), initial=total_mbps * 1e-9))
    rates = (member.send_mbps for each in requests for link in compile_request(each).links for member in link.members)
    min_mbps = min(rates, default=total_mbps)
    halvings = min(math.ceil(math.log2(peak_mbps / total_mbps)), math.floor(math.log2(min_mbps / MIN_SLICE_MBPS)))
    return 2.0 ** -max(halvings, 0)


def scale_inputs(
    network: Network, requests: Sequence[SliceRequest], bandwidth_factor: float, time_factor: float
) -> tuple[Network, list[SliceRequest]]:
    def scale_rates[Item: Schema](item: Item) -> Item:
        rates = {field: getattr(item, field, None) for field in ("bandwidth_mbps", "reverse_bandwidth_mbps")}
        return item.model_copy(update={field: mbps * bandwidth_factor for field, mbps in rates.items() if mbps})

    def scale_request(request: SliceRequest) -> SliceRequest:
        changes = {
            "arrival_s": (request.arrival_s or 0) * time_factor,
            "lifetime_s": request.lifetime_s and request.lifetime_s * time_factor,
            "links": request.links and list(map(scale_rates, request.links)),
            "usage_mbps": request.usage_mbps
            and [mbps * bandwidth_factor for mbps in _stretch_usage(request, time_factor)],
        }
        return scale_rates(request).model_copy(update=changes)

    parts = {"edges": list(map(scale_rates, network.edges)), "hosts": list(map(scale_rates, network.hosts))}
    return network.model_copy(update=parts), list(map(scale_request, requests))


def _check_replayable(name: str, request: SliceRequest) -> None:
    if request.is_chain and request.source is None:
        raise InvalidInputError(f"request {name} has no source, but a replay needs a host to send from")
    if compile_request(request).vlans:
        raise InvalidInputError(f"request {name} has a VLAN endpoint, but a replay sends only between hosts")
    if request.start_at:
        raise InvalidInputError(f"request {name} has start_at, but a replay cannot scale the controller's calendar")


def _stretch_usage(request: SliceRequest, time_factor: float) -> list[float]:
    """Repeat each sample, so that there is one for each interval of the lifetime multiplied by `time_factor`."""
    samples, arrival_s, lifetime_s = request.usage_mbps, request.arrival_s or 0.0, request.lifetime_s
    assert samples and lifetime_s
    first_index = compute_sample_indices(arrival_s, lifetime_s).start
    indices = compute_sample_indices(arrival_s * time_factor, lifetime_s * time_factor) or [0]
    return [samples[min(max(int(index / time_factor) - first_index, 0), len(samples) - 1)] for index in indices]


def _apply_defaults(network: Network) -> Network:
    """Set every value explicitly; otherwise the controller would measure the delays that the simulator assumes."""
    topology = Topology(network)
    nodes = [
        node.model_copy(update={"tier": TIERS[tier], "cpu": cpu})
        for node, tier, cpu in zip(network.nodes, topology.tier.tolist(), topology.cpu.tolist(), strict=True)
    ]
    edges = [
        edge.model_copy(update={"bandwidth_mbps": bandwidth, "delay_ms": delay})
        for edge, bandwidth, delay in zip(
            network.edges, topology.bandwidth_mbps.tolist(), topology.delay_ms.tolist(), strict=True
        )
    ]
    return network.model_copy(update={"nodes": nodes, "edges": edges})
