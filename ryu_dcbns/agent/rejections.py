"""Explains rejections: a full diagnosis with suggestions for a client, and a cheap classification for statistics."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ryu_dcbns.agent.chain_candidates import SearchResults, find_routes
from ryu_dcbns.agent.decision import Decision
from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.agent.strategy import Strategy
from ryu_dcbns.model.decision import Demand, Rejection
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.placement import Placement
from ryu_dcbns.placement.chain_diagnosis import (
    MIN_MBPS,
    append_suggestions,
    apply_chain_suggestion,
    explain_chain_rejection,
    replace_request_fields,
)
from ryu_dcbns.placement.chain_search import Beam, ChainSearch
from ryu_dcbns.placement.graph_diagnosis import (
    apply_graph_suggestion,
    classify_graph_rejection,
    explain_graph_rejection,
)
from ryu_dcbns.placement.problem import build_problem
from ryu_dcbns.placement.solvers.graph_search import PROBE_SETTINGS, find_graph_embeddings

_MAX_LIFETIME_HALVINGS = 6
_PROBE_BEAM = Beam(width=8, labels_per_node=2, route_count=1, keep_pareto_labels=True)
_REASONS = {
    "max_rtt_ms": "no embedding with enough free capacity is within max_rtt_ms",
    "max_links": "no embedding with enough free capacity is within max_links",
    "bandwidth_mbps": "the links lack free bandwidth",
    "cpu": "the nodes within reach lack free cores",
    "protected": "no link-disjoint backup fits",
    "route": "no embedding was found, and no one constraint is the cause",
}


class RejectionAnalyzer(NamedTuple):
    policy: str
    strategy: Strategy

    def classify_rejection(self, residual: Residual, demand: Demand, decision: Decision) -> Rejection:
        if decision.failure or decision.declined:
            return self._describe_policy_rejection(decision)
        if _has_embedding(residual, demand):
            return self._describe_miss()
        constraint = (_classify_chain_rejection if demand.request.is_chain else classify_graph_rejection)(
            residual, demand
        )
        return Rejection(reason=_REASONS[constraint], constraint=constraint)

    def explain_rejection(
        self,
        residual: Residual,
        demand: Demand,
        decision: Decision,
        build_offer: Callable[[Demand], Offer],
        is_admissible: Callable[[Demand], bool],
    ) -> Rejection:
        """`build_offer` runs the diagnostic search, and `is_admissible` the whole policy. Both are dry runs."""

        def find_placement(changed: Demand) -> Placement | None:
            routes = build_offer(changed).routes
            return routes.build_placement(residual.topology, 0) if routes else None

        is_chain = demand.request.is_chain
        if decision.failure or decision.declined:
            rejection = self._describe_policy_rejection(decision).model_copy(update={"candidates": decision.explain()})
            suggestions = {} if decision.failure else _suggest_priority_and_lifetime(demand, is_admissible)
        else:
            rejection = (
                explain_chain_rejection(residual, demand, find_placement)
                if is_chain
                else explain_graph_rejection(residual, demand)
            )
            suggestions = {key: float(value) for key, value in rejection.would_fit.items()}
            if not demand.is_admitted and (
                find_placement(replace(demand, is_admitted=True)) if is_chain else _has_embedding(residual, demand)
            ):
                rejection = self._describe_miss()
        apply_suggestion = apply_chain_suggestion if is_chain else apply_graph_suggestion
        would_fit = {
            key: value for key, value in suggestions.items() if is_admissible(apply_suggestion(demand, key, value))
        }
        return append_suggestions(rejection.model_copy(update={"would_fit": would_fit}))

    def _describe_policy_rejection(self, decision: Decision) -> Rejection:
        if decision.failure:
            return Rejection(reason=f"policy {self.policy} failed: {decision.failure}", constraint="policy")
        if decision.is_external:
            return Rejection(reason="the caller supplied no embedding", constraint="policy")
        reason = f"it fits, but policy {self.policy} declined it{self.strategy.decline_detail}"
        return Rejection(reason=reason, constraint="policy")

    def _describe_miss(self) -> Rejection:
        reason = f"a route exists, but policy {self.policy} does not find it{self.strategy.miss_detail}"
        return Rejection(reason=reason, constraint="policy")


def _suggest_priority_and_lifetime(demand: Demand, is_admissible: Callable[[Demand], bool]) -> dict[str, float]:
    request = demand.request
    suggestions = {"priority": float(max(request.priority, 0) + 1)}
    for halvings in range(1, _MAX_LIFETIME_HALVINGS + 1):
        if request.lifetime_s and is_admissible(
            replace_request_fields(demand, lifetime_s=request.lifetime_s / 2**halvings)
        ):
            return suggestions | {"lifetime_s": request.lifetime_s / 2**halvings}
    return suggestions


def _has_embedding(residual: Residual, demand: Demand) -> bool:
    """Run a narrow search that depends on no policy."""
    if not demand.request.is_chain:
        return bool(find_graph_embeddings(residual, demand, count=1, settings=PROBE_SETTINGS))
    problem = build_problem(residual, demand)
    return problem is not None and bool(
        find_routes(problem, _probe_chain, demand.request.protected, use_fallback=False)
    )


def _probe_chain(search: ChainSearch) -> SearchResults:
    return [("fastest", search.find_fastest(_PROBE_BEAM))]


def _classify_chain_rejection(residual: Residual, demand: Demand) -> str:
    """Return the first field whose relaxation alone gives a route, or else the resource that is always short."""
    request = demand.request
    bounds = {"max_rtt_ms": None, "max_links": None, "protected": False}
    resources = {"bandwidth_mbps": MIN_MBPS, "cpu": [0.0] * len(request.cpu)}
    relaxations = {"max_rtt_ms": None, "max_links": None} | resources | bounds
    for field, value in relaxations.items():
        if getattr(request, field) != value and _has_embedding(
            residual, replace_request_fields(demand, **{field: value})
        ):
            return field
    if _has_embedding(residual, replace_request_fields(demand, **relaxations)):
        for field in ("cpu", "bandwidth_mbps"):
            if not _has_embedding(
                residual, replace_request_fields(demand, **relaxations | {field: getattr(request, field)})
            ):
                return field
    return "route"
