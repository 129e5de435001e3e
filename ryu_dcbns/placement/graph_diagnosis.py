"""Why a graph or multipoint request has no embedding, and the nearest request that has one."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ryu_dcbns.model.decision import Demand, Rejection
from ryu_dcbns.model.embedding import Embedding, compute_rtt_ms
from ryu_dcbns.model.graph_request import RequestLink
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.resources import compute_resources
from ryu_dcbns.placement.backup import find_bridges
from ryu_dcbns.placement.chain_diagnosis import (
    MAX_NAMED_COUNT,
    MIN_MBPS,
    describe_free_mbps,
    find_first_fit,
    replace_request_fields,
)
from ryu_dcbns.placement.graph_obstacles import find_graph_obstacle
from ryu_dcbns.placement.problem import SLACK, build_problem
from ryu_dcbns.placement.solvers.graph_search import PROBE_SETTINGS, find_graph_embeddings
from ryu_dcbns.placement.validation import describe_link

# The factors tried on rates and on CPU, hardest first.
_SCALES = (*[round(step / 20, 2) for step in range(19, 0, -1)], 0.02, 0.01, 0.001)
# The number of values tried between a bound and one that is known to fit.
_BOUND_LEVEL_COUNT = 32
_LINK_FIELD = re.compile(r"links\[(\d+)\]\.(\w+)")


def apply_graph_suggestion(demand: Demand, key: str, value: float) -> Demand:
    """Return `demand` with one entry of a rejection's `would_fit` applied.

    `bandwidth_scale` and `cpu_scale` multiply every rate and every function's CPU. `all_max_rtt_ms` raises every lower
    delay bound. `links[3].max_rtt_ms` and `links[3].bandwidth_mbps` set a field of one link.
    """
    request = demand.request
    links = request.links or []
    if key == "cpu_scale":
        nodes = [node.model_copy(update={"cpu": node.cpu and node.cpu * value}) for node in request.nodes or ()]
        return replace_request_fields(demand, nodes=nodes)
    if key == "bandwidth_scale":
        return replace_request_fields(demand, links=[_scale_link(link, value) for link in links])
    if key == "all_max_rtt_ms":
        links = [link.model_copy(update={"max_rtt_ms": _raise_bound(link.max_rtt_ms, value)}) for link in links]
        return replace_request_fields(demand, links=links, max_rtt_ms=_raise_bound(request.max_rtt_ms, value))
    if match := _LINK_FIELD.fullmatch(key):
        index = int(match[1])
        changed = links[index].model_copy(update={match[2]: value})
        return replace_request_fields(demand, links=[*links[:index], changed, *links[index + 1 :]])
    return replace_request_fields(
        demand, **{key: {"protected": bool, "max_links": int, "priority": int}.get(key, float)(value)}
    )


def classify_graph_rejection(residual: Residual, demand: Demand) -> str:
    """Return the `constraint` that `explain_graph_rejection` gives, without searching for what would fit."""
    if obstacle := find_graph_obstacle(residual, demand):
        return obstacle.constraint
    return next((constraint for constraint, _ in _iterate_relaxations(residual, demand)), "route")


def explain_graph_rejection(
    residual: Residual, demand: Demand, fits: Callable[[Demand], bool] = lambda _: True
) -> Rejection:
    """Name what blocks `demand`. Each entry of `would_fit` has an embedding, and `fits` accepts it as well."""
    rejection = find_graph_obstacle(residual, demand)
    would_fit: dict[str, float] = {}
    for constraint, embedding in _iterate_relaxations(residual, demand):
        diagnosis = _DIAGNOSERS[constraint](residual, demand, embedding)
        rejection = rejection or diagnosis
        would_fit |= {key: float(value) for key, value in diagnosis.would_fit.items()}
    if rejection is None:
        reason = "no embedding was found within the free capacity and the bounds, and no one change is enough"
        rejection = Rejection(reason=reason, constraint="route")
    would_fit = {key: value for key, value in would_fit.items() if fits(apply_graph_suggestion(demand, key, value))}
    return rejection.model_copy(update={"would_fit": would_fit})


def _scale_link(link: RequestLink, scale: float) -> RequestLink:
    fields = ("bandwidth_mbps", "reverse_bandwidth_mbps")
    return link.model_copy(update={f: max(mbps * scale, MIN_MBPS) for f in fields if (mbps := getattr(link, f))})


def _raise_bound(bound: float | None, value: float) -> float | None:
    return None if bound is None else max(bound, value)


def _probe(residual: Residual, demand: Demand, key: str, value: float) -> Embedding | None:
    changed = apply_graph_suggestion(demand, key, value)
    changed = replace(changed, compiled_spec=changed.spec)
    candidates = find_graph_embeddings(residual, changed, count=1, settings=PROBE_SETTINGS)
    return candidates[0].build_embedding() if candidates else None


def _find_value(residual: Residual, demand: Demand, key: str, levels: list[float]) -> tuple[float, Embedding] | None:
    """Return the first of `levels`, which run from hardest to easiest, at which `key` fits."""
    return find_first_fit(levels, lambda value: _probe(residual, demand, key, value))


def _iterate_relaxations(residual: Residual, demand: Demand) -> Iterator[tuple[str, Embedding]]:
    """Yield each constraint whose removal alone gives an embedding, with that embedding."""
    request, is_graph = demand.request, bool(demand.request.nodes)
    has_rtt_bound = any(constraint.max_rtt_ms is not None for constraint in demand.spec.path_constraints)
    for constraint, applies, key, value in (
        ("max_rtt_ms", has_rtt_bound, "all_max_rtt_ms" if is_graph else "max_rtt_ms", math.inf),
        ("max_links", request.max_links is not None, "max_links", len(residual.topology.node_ids)),
        ("bandwidth_mbps", request.links, "bandwidth_scale", _SCALES[-1]),
        ("bandwidth_mbps", not is_graph, "bandwidth_mbps", MIN_MBPS),
        ("cpu", demand.spec.functions, "cpu_scale", _SCALES[-1]),
        ("protected", request.protected, "protected", 0),
    ):
        if applies and (embedding := _probe(residual, demand, key, value)):
            yield constraint, embedding


def _scale_down(value: float) -> list[float]:
    return sorted({max(math.floor(value * scale * 1000) / 1000, MIN_MBPS) for scale in _SCALES}, reverse=True)


def _diagnose_bandwidth(residual: Residual, demand: Demand, embedding: Embedding) -> Rejection:
    """Name the links that lack bandwidth in the embedding of the largest rates that fit."""
    request, spec, link_index = demand.request, demand.spec, residual.topology.link_index
    key = "bandwidth_scale" if request.nodes else "bandwidth_mbps"
    fit = _find_value(residual, demand, key, list(_SCALES) if request.nodes else _scale_down(request.bandwidth_mbps))
    embedding, would_fit = (fit[1], {key: fit[0]}) if fit else (embedding, {})
    resources = compute_resources(spec, embedding)
    links = [
        link
        for link, mbps in resources.forward_mbps.items()
        if mbps > residual.forward_mbps[link_index[link]] + SLACK
        or resources.reverse_mbps[link] > residual.reverse_mbps[link_index[link]] + SLACK
    ]
    # By virtual link: its rate on those links.
    blocked_mbps: defaultdict[int, float] = defaultdict(float)
    for index, route in (*enumerate(embedding.link_mapping), *embedding.backups.items()):
        blocked_mbps[index] += len(set(links).intersection(route.links)) * spec.links[index].members[0].send_mbps
    index = max(blocked_mbps, key=blocked_mbps.__getitem__)
    if request.links:
        key = f"links[{index}].bandwidth_mbps"
        if _probe(residual, demand, key, MIN_MBPS) and (
            fit := _find_value(residual, demand, key, _scale_down(request.links[index].bandwidth_mbps))
        ):
            would_fit[key] = fit[0]
    reason = f"no embedding was found with enough free bandwidth for {describe_link(spec.links[index])}"
    reason += f": {describe_free_mbps(residual, links[:MAX_NAMED_COUNT])}" if links else ""
    return Rejection(reason=reason, constraint="bandwidth_mbps", links=links[:MAX_NAMED_COUNT], would_fit=would_fit)


def _diagnose_cpu(residual: Residual, demand: Demand, embedding: Embedding) -> Rejection:
    fit = _find_value(residual, demand, "cpu_scale", list(_SCALES))
    mapping, would_fit = (fit[1].node_mapping, {"cpu_scale": fit[0]}) if fit else (embedding.node_mapping, {})
    shortfalls = {
        mapping[function]: f"function {function} needs {cpu:g} and node {mapping[function]} has {free_cpu:g}"
        for function, cpu in demand.spec.functions.items()
        if cpu > (free_cpu := residual.free_cpu[residual.topology.node_index[mapping[function]]]) + SLACK
    }
    nodes = list(shortfalls)[:MAX_NAMED_COUNT]
    reason = "the nodes within reach lack free cores" + "".join(f"; {shortfalls[node]}" for node in nodes)
    return Rejection(reason=reason, constraint="cpu", nodes=nodes, would_fit=would_fit)


def _diagnose_bound(residual: Residual, demand: Demand, embedding: Embedding, field: str) -> Rejection:
    """Explain the bound on `field`, given an embedding that meets every other constraint."""
    spec, topology, is_delay = demand.spec, residual.topology, field == "max_rtt_ms"
    # The value of `field` on the worst path of each virtual link that exceeds its bound.
    exceeded = {}
    for constraint in spec.path_constraints:
        variants = embedding, embedding.apply_failover(embedding.backups)
        paths = [links for variant in variants for links in variant.iterate_bounded_paths(spec, constraint)]
        value = max([compute_rtt_ms(topology, links) if is_delay else len(links) for links in paths], default=0)
        if (bound := getattr(constraint, field)) is not None and value > bound:
            exceeded[constraint.link_indices[0]] = bound, value
    if not exceeded:
        return Rejection(reason=f"no embedding was found within {field}", constraint=field)

    def find_bound(key: str, lowest: float, highest: float) -> dict[str, float]:
        steps_per_unit = 1000 if is_delay else 1
        levels = np.ceil(np.linspace(lowest, highest, _BOUND_LEVEL_COUNT + 1)[1:] * steps_per_unit) / steps_per_unit
        fit = _find_value(residual, demand, key, np.unique(levels).tolist())
        return {key: fit[0]} if fit else {}

    index, would_fit = next(iter(exceeded)), {}
    for suspect in list(exceeded)[:MAX_NAMED_COUNT] if is_delay and demand.request.nodes else ():
        if relaxed := _probe(residual, demand, key := f"links[{suspect}].max_rtt_ms", math.inf):
            routes = relaxed.link_mapping[suspect], relaxed.backups.get(suspect, relaxed.link_mapping[suspect])
            highest = max(compute_rtt_ms(topology, route.links) for route in routes)
            index, would_fit = suspect, find_bound(key, exceeded[suspect][0], highest)
            break
    if not would_fit:
        bounds, values = zip(*exceeded.values(), strict=True)
        would_fit = find_bound(
            "all_max_rtt_ms" if is_delay and demand.request.nodes else field, min(bounds), max(values)
        )
    bound_text = f"a round trip of {exceeded[index][0]:g} ms" if is_delay else f"{exceeded[index][0]} links"
    reason = f"no embedding with enough free capacity keeps {describe_link(spec.links[index])} within {bound_text}"
    return Rejection(
        reason=reason, constraint=field, links=list(embedding.link_mapping[index].links), would_fit=would_fit
    )


def _diagnose_protection(residual: Residual, demand: Demand, embedding: Embedding) -> Rejection:
    problem = build_problem(residual, demand)
    bridge_ids = {residual.topology.link_ids[link] for link in find_bridges(problem)} if problem else set()
    for link, route in zip(demand.spec.links, embedding.link_mapping, strict=True):
        if links := [link_id for link_id in route.links if link_id in bridge_ids]:
            reason = f"{describe_link(link)} has no link-disjoint backup: no other path bypasses link {links[0]}"
            return Rejection(reason=reason, constraint="protected", links=links, would_fit={"protected": 0})
    reason = "no link-disjoint backups fit beside any embedding, within the bounds"
    return Rejection(reason=reason, constraint="protected", would_fit={"protected": 0})


_DIAGNOSERS: dict[str, Callable[[Residual, Demand, Embedding], Rejection]] = {
    "max_rtt_ms": partial(_diagnose_bound, field="max_rtt_ms"),
    "max_links": partial(_diagnose_bound, field="max_links"),
    "bandwidth_mbps": _diagnose_bandwidth,
    "cpu": _diagnose_cpu,
    "protected": _diagnose_protection,
}
