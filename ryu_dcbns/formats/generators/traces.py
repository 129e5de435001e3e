"""Seeded request traces."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from ryu_dcbns.formats.generators.bounds import BoundFitter
from ryu_dcbns.formats.generators.graph_requests import (
    draw_graph_request,
    draw_lifetime_s,
    draw_multipoint_request,
    draw_multisite_request,
)
from ryu_dcbns.formats.generators.mixed_requests import Phase, draw_cores, draw_mixed_request, draw_shifted_phase
from ryu_dcbns.formats.generators.networks import SPEC_KINDS, Fields, generate_backbone, generate_network
from ryu_dcbns.formats.generators.usage import add_generated_usage, draw_overbooking_request
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SLICE_TYPES, SliceRequest
from ryu_dcbns.model.tiers import infer_tiers

MAX_REQUESTS = 1_000_000
PAPER_OFFERED_SLICES = 20
PAPER_FUNCTIONS = 15


def _draw_tiered_request(random: Random, sources: list[str]) -> Fields:
    return {
        "type": random.choice(SLICE_TYPES),
        "cpu": draw_cores(random, (PAPER_FUNCTIONS, PAPER_FUNCTIONS), (5, 25)),
        "bandwidth_mbps": random.randint(5, 25),
        "lifetime_s": random.randint(10, 50),
    }


def _draw_paper_request(random: Random, sources: list[str]) -> Fields:
    return _draw_tiered_request(random, sources) | {"source": random.choice(sources)}


def _draw_waxman_request(random: Random, sources: list[str]) -> Fields:
    return {
        "type": "embb",
        "cpu": draw_cores(random, (2, 10), (1, 20)),
        "bandwidth_mbps": random.randint(1, 50),
        "lifetime_s": draw_lifetime_s(random, 500),
    }


@dataclass(frozen=True)
class TraceKind:
    request: Callable[[Random, list[str]], Fields]
    arrivals_per_s: Callable[[int], float]  # At load 1, given the number of nodes.
    network: str  # The kind of network that it is designed for.
    # Adapts a request's bounds to a network that was not generated.
    fit_bounds: Callable[[BoundFitter, Fields], Fields] | None = None
    # Adds `usage_mbps` to a whole trace, given the seed.
    add_usage: Callable[[list[SliceRequest], int], list[SliceRequest]] | None = None
    # Replaces `request` and scales the arrival rate, for a number of requests at a time.
    draw_phase: Callable[[Random, list[str]], Phase] | None = None


TRACE_KINDS = {
    "mixed": TraceKind(draw_mixed_request, lambda nodes: 0.035 * nodes, "mixed", BoundFitter.fit_chain_bounds),
    "backbone": TraceKind(draw_mixed_request, lambda nodes: 0.04 * nodes, "backbone", BoundFitter.fit_chain_bounds),
    "paper": TraceKind(_draw_paper_request, lambda nodes: PAPER_OFFERED_SLICES / 30, "paper"),
    "tiered": TraceKind(_draw_tiered_request, lambda nodes: PAPER_OFFERED_SLICES / 30, "paper"),
    "waxman": TraceKind(_draw_waxman_request, lambda nodes: 0.0024 * nodes, "waxman"),
    "graphs": TraceKind(draw_graph_request, lambda nodes: 0.0016 * nodes, "waxman"),
    "multisite": TraceKind(
        draw_multisite_request, lambda nodes: 0.016 * nodes, "mixed", BoundFitter.fit_multisite_bounds
    ),
    "multipoint": TraceKind(
        draw_multipoint_request, lambda nodes: 0.016 * nodes, "mixed", BoundFitter.fit_multipoint_bounds
    ),
    "shifting": TraceKind(
        draw_mixed_request, lambda nodes: 0.035 * nodes, "mixed", BoundFitter.fit_chain_bounds, None, draw_shifted_phase
    ),
    "overbooking": TraceKind(draw_overbooking_request, lambda nodes: 0.025 * nodes, "mixed", None, add_generated_usage),
}


def _get_trace_kind(kind: str) -> TraceKind:
    if kind not in TRACE_KINDS:
        raise InvalidInputError(f"there is no trace kind {kind!r}; choose from {', '.join(TRACE_KINDS)}")
    return TRACE_KINDS[kind]


def get_default_trace_kind(network: Network) -> str:
    """Return the trace kind that the name of a generated network implies, and `mixed` for any other network."""
    kind, generated, _ = (network.name or "").partition(":")
    return kind if generated and kind in TRACE_KINDS else "mixed"


def generate_trace(
    network: Network, kind: str = "mixed", count: int = 1000, load: float = 1.0, seed: int = 0
) -> list[SliceRequest]:
    """Return `count` Poisson arrivals. `load` scales only their rate, which allows paired comparisons of loads."""
    trace_kind = _get_trace_kind(kind)
    if not 1 <= count <= MAX_REQUESTS:
        raise InvalidInputError(f"a generated trace has 1 to {MAX_REQUESTS} requests, not {count}")
    if not 1e-6 <= load <= 1e6:
        raise InvalidInputError(f"the load should be a positive number from 1e-6 to 1e6, not {load}")
    if not network.nodes:
        raise InvalidInputError("the network has no nodes")
    tiers = infer_tiers(network)
    # The bounds are drawn for the generated networks, and fitted to any other.
    is_generated = network.name == "demo" or (network.name or "").startswith(tuple(f"{name}:" for name in SPEC_KINDS))
    fitter = BoundFitter(network) if trace_kind.fit_bounds and not is_generated else None
    node_ids = [node for node in tiers if not fitter or node in fitter.node_ids]
    sources = [node for node in node_ids if tiers[node] == "access"] or node_ids
    rate = load * trace_kind.arrivals_per_s(len(tiers))
    random = Random(f"trace {seed}")
    now = 0.0
    requests = []
    phase, phase_end = Phase(count, 1.0, trace_kind.request), 0
    for number in range(count):
        if trace_kind.draw_phase and number == phase_end:
            phase = trace_kind.draw_phase(random, sources)
            phase_end += phase.request_count
        now += random.expovariate(rate * phase.load_factor)
        fields = phase.draw_request(random, sources)
        if fitter and trace_kind.fit_bounds:
            fields |= trace_kind.fit_bounds(fitter, fields)
        requests.append(SliceRequest.parse({"id": f"r{number}", "arrival_s": round(now, 4), **fields}))
    return trace_kind.add_usage(requests, seed) if trace_kind.add_usage else requests


def generate_workload(
    kind: str, size: int = 100, count: int = 1000, load: float = 1.0, seed: int = 0
) -> tuple[Network, list[SliceRequest]]:
    """Return a network and a trace of `kind`. A backbone is a real topology, so `size` does not apply to it."""
    network_kind = _get_trace_kind(kind).network
    network = generate_backbone(seed=seed) if network_kind == "backbone" else generate_network(network_kind, size, seed)
    return network, generate_trace(network, kind, count, load, seed)
