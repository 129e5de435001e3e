"""Explains why a slice has no plan, and finds the changes with which it would have one."""

import math
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from ryu_dcbns.model.decision import AdmissionRejectedError, Rejection
from ryu_dcbns.model.request import format_time
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import compile_request
from ryu_dcbns.placement.chain_diagnosis import append_suggestions
from ryu_dcbns.slicing.calendar import START_TOLERANCE_S
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.hosts import list_server_ids
from ryu_dcbns.slicing.overbooking import restate_rejection
from ryu_dcbns.slicing.planner import PlanFailure, Planner, describe_unmatched, needs_constrained_search
from ryu_dcbns.slicing.restrictions import get_endpoint_nodes

NOT_DIAGNOSED = Rejection(reason="no placement was found", constraint="route")
# The search for the earliest start gives up after this many trials, and reports a later start that fits.
MAX_START_TRIALS = 200
_MIN_MBPS, _RATE_TRIALS = 0.001, 16
_PATH_CONSTRAINTS = ("disjoint_from", "avoid", "via")


class PlacementRejectedError(AdmissionRejectedError):
    """`explain` computes the full rejection, if that was left out and the engine alone cannot. Call it at once."""

    def __init__(self, rejection: Rejection, failure: PlanFailure, explain: Callable[[], Rejection] | None) -> None:
        super().__init__(rejection)
        self.demand, self.decision, self.residual = failure.demand, failure.decision, failure.residual
        self.explain = explain


class RejectionBuilder:
    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner = context, planner

    def build_error(self, failure: PlanFailure, diagnose: bool = True) -> PlacementRejectedError:
        if diagnose:
            return PlacementRejectedError(self.explain_failure(failure), failure, None)
        request = failure.draft.request
        is_special = (
            request.start_at
            or needs_constrained_search(request)
            or self._context.restrictions.applies_to(failure.draft)
        )
        rejection = failure.rejection or self._find_missing_server(failure) or NOT_DIAGNOSED
        return PlacementRejectedError(
            rejection, failure, partial(self.explain_failure, failure) if is_special else None
        )

    def explain_failure(self, failure: PlanFailure) -> Rejection:
        context, options = self._context, failure.options
        rejection = failure.rejection or self._find_missing_server(failure) or self._explain_search(failure)
        if options.is_admitted:
            return rejection
        if failure.decision and (switch_topology := context.snapshot.switch_topology).unmatched_switches:
            rejection = _append_reason(rejection, describe_unmatched(switch_topology))
        if not failure.is_declined and not options.what_if.added and (start := self._find_earliest_start(failure)):
            rejection = _append_reason(rejection, f"it would fit with start_at {format_time(start)}")
            rejection.would_fit = rejection.would_fit | {"start_at": format_time(start)}
        return rejection

    def _find_missing_server(self, failure: PlanFailure) -> Rejection | None:
        demand, is_limited = failure.demand, self._context.servers.rate_limited_nodes
        if demand and demand.end_nodes is not None and not demand.end_nodes.any():
            reason = "no server is known to end the slice at: name a destination, or list servers in the network file"
            if is_limited:
                reason = f"no server's host link has {failure.draft.request.bandwidth_mbps:g} Mbit/s free"
            return Rejection(reason=reason, constraint="destination")
        for node_id in list_server_ids(failure.draft) if demand and demand.allowed_nodes else ():
            if demand and (mask := (demand.allowed_nodes or {}).get(node_id)) is not None and not mask.any():
                lack = "has that much bandwidth free" if is_limited else "is known, apart from its peers"
                reason = f"node {node_id} runs no function, so it needs a server, and none {lack}"
                return Rejection(reason=reason, constraint="nodes")
        return None

    def _explain_search(self, failure: PlanFailure) -> Rejection:
        draft, _, _, demand, residual, decision = failure
        assert demand and residual and decision
        if not decision.declined:
            if rejection := self._explain_restrictions(failure):
                return rejection
            if needs_constrained_search(draft.request) and (rejection := self._explain_constrained_chain(failure)):
                return rejection
        rejection = restate_rejection(self._context.engine.explain_rejection(residual, demand, decision), demand)
        if draft.request.via and not decision.declined:
            # The engine's suggestions ignore `via`.
            return Rejection(reason="no route fits, and no change to one field alone is enough", constraint="route")
        return rejection

    def _explain_restrictions(self, failure: PlanFailure) -> Rejection | None:
        """Blame a drain or a path constraint, if the slice fits without that one."""
        draft, options, restrictions = failure.draft, failure.options, self._context.restrictions
        if any(restrictions.drained):
            plan = self._planner.find_plan(draft, options._replace(ignores_drains=True, dry_run=True))
            if isinstance(plan, Plan) and (cause := restrictions.describe_drained_use(plan.slice.embedding)):
                nodes = sorted(restrictions.drained.nodes.intersection(get_endpoint_nodes(draft).values()))
                reason = (
                    f"an endpoint is on node {nodes[0]}, which is drained"
                    if nodes
                    else f"{cause}, and no other route fits"
                )
                return Rejection(reason=reason, constraint="route", nodes=nodes)
        for field in _PATH_CONSTRAINTS:
            if (value := getattr(draft.request, field)) and self._fits_with(failure, **{field: None}):
                names = value if isinstance(value, str) else ", ".join(value[:10])
                return Rejection(reason=f"no route that fits satisfies {field} {names}", constraint=field)
        return None

    def _explain_constrained_chain(self, failure: PlanFailure) -> Rejection | None:
        """Change one field at a time, since the engine's diagnosis knows neither `via` nor unequal directions."""
        draft, options = failure.draft, failure.options._replace(dry_run=True)
        request, would_fit = draft.request, dict[str, float | str]()
        for field in ("bandwidth_mbps", "reverse_bandwidth_mbps"):
            low, high = _MIN_MBPS, getattr(request, field)
            if high and self._fits_with(failure, **{field: low}):
                for _ in range(_RATE_TRIALS):
                    middle = max(float(f"{math.sqrt(low * high):.3g}"), low)
                    low, high = (middle, high) if self._fits_with(failure, **{field: middle}) else (low, middle)
                would_fit[field] = low
        for field in ("max_rtt_ms", "max_links"):
            if getattr(request, field) is not None:
                plan = self._planner.find_plan(_change_request(draft, **{field: None}), options)
                if isinstance(plan, Plan) and (placement := plan.slice.placement):
                    value = plan.slice.rtt_ms if field == "max_rtt_ms" else len(placement.route_links)
                    if value is not None and self._fits_with(failure, **{field: value}):
                        would_fit[field] = value
        if request.protected and self._fits_with(failure, protected=False):
            would_fit["protected"] = 0
        if not would_fit:
            return None
        field, through = next(iter(would_fit)), f" through {', '.join(request.via)}" if request.via else ""
        reason = f"no route{through} satisfies {field}"
        return append_suggestions(Rejection(reason=reason, constraint=field, would_fit=would_fit))

    def _fits_with(self, failure: PlanFailure, **fields: object) -> bool:
        return self._planner.is_feasible(_change_request(failure.draft, **fields), failure.options)

    def _find_earliest_start(self, failure: PlanFailure) -> float | None:
        """Return the first later time at which the request fits. Only the end of another slice can make it fit."""
        context, draft = self._context, failure.draft
        after, lifetime_s = max(draft.starts_at, context.wall_time), draft.request.lifetime_s or math.inf
        ends = (end for end in context.table.list_end_times() if end > after + START_TOLERANCE_S)
        starts = sorted({math.ceil(round(1000 * end, 3)) / 1000 for end in ends})
        # Each range of `starts` is ruled out at once if the part that all its windows share does not fit.
        ranges, trial_count = [(0, len(starts) - 1)] if starts else [], 0
        while ranges and trial_count < MAX_START_TRIALS:
            first, last = ranges.pop()
            # Without bookings, capacity only becomes free, so the latest start is the easiest.
            shared_s = lifetime_s - (starts[last] - starts[first]) if context.table.bookings else lifetime_s
            if shared_s > 0:
                trial_count += 1
                if not self._fits_window(failure, starts[last], shared_s):
                    continue
            if first == last:
                return starts[first]
            middle = (first + last) // 2
            ranges += (middle + 1, last), (first, middle)
        return starts[-1] if ranges and self._fits_window(failure, starts[-1], lifetime_s) else None

    def _fits_window(self, failure: PlanFailure, start: float, lifetime_s: float) -> bool:
        context, lifetime = self._context, lifetime_s if lifetime_s < math.inf else None
        draft = _change_request(failure.draft, start_at=datetime.fromtimestamp(start, UTC), lifetime_s=lifetime)
        return (
            not context.classifiers.find_conflict(draft, context.wall_time)
            and not context.quotas.find_excess(draft, context.wall_time)
            and self._planner.is_feasible(draft, failure.options)
        )


def _change_request(draft: Slice, **fields: object) -> Slice:
    return draft.replace(spec=compile_request(draft.request.model_copy(update=fields)))


def _append_reason(rejection: Rejection, text: str) -> Rejection:
    return rejection.model_copy(update={"reason": f"{rejection.reason}; {text}"})
