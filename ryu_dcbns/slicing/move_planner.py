"""Places an admitted slice again. Every kind of move, and every resize that moves, is planned here."""

from collections.abc import Iterator
from typing import NamedTuple

from ryu_dcbns.model.embedding import Embedding
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.slicing.calendar import get_end, is_future
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.load_index import WhatIf
from ryu_dcbns.slicing.overbooking import Overbooking
from ryu_dcbns.slicing.planner import PlanFailure, Planner, PlanOptions
from ryu_dcbns.slicing.preemption import Preemption

# A route that a booking needs sooner than this is not worth installing.
MIN_HOLD_S = 5.0


class MovePolicy(NamedTuple):
    """What a move may give up to find a route."""

    # It may use links that recently violated its SLA and, if its request says so, preempt.
    is_forced: bool = False
    may_omit_backup: bool = False
    # Running functions, and the nodes of a graph, may change their nodes.
    may_relocate: bool = False
    # It would have no route otherwise, so it may squeeze statistical slices, and hold what is booked for later.
    may_borrow: bool = False
    keeps_routes: bool = True


class MovePlanner:
    def __init__(self, context: Context, planner: Planner, preemption: Preemption, overbooking: Overbooking) -> None:
        self._context, self._planner, self._preemption, self._overbooking = context, planner, preemption, overbooking

    def find_move(
        self, draft: Slice, previous: Embedding | None, what_if: WhatIf, policy: MovePolicy
    ) -> Plan | PlanFailure:
        """`what_if` releases the slice's own entry. `previous` is its last embedding, of which most is kept."""
        context, wall_time = self._context, self._context.wall_time
        draft = draft.replace(held_until=None)
        base = PlanOptions(what_if=what_if, previous=previous, keeps_routes=policy.keeps_routes)
        residual = context.calendar.get_residual(draft, wall_time, what_if)
        attempts = list(self._iterate_attempts(draft, base, policy))
        for options in attempts:
            if isinstance(result := self._planner.find_plan(draft, options, residual), Plan):
                return _count_move(draft, result)
        plan = None
        if policy.may_borrow and not is_future(draft, wall_time):
            plan = self._find_borrowed_plan(draft, attempts)
        if plan is None and policy.is_forced and draft.request.preempt:
            plan = self._preemption.find_plan(draft, options)
        return _count_move(draft, plan) if plan else result

    def _iterate_attempts(self, draft: Slice, base: PlanOptions, policy: MovePolicy) -> Iterator[PlanOptions]:
        """Yield options that give up more and more: the backup, then excluded links, then functions' nodes."""
        excluded = draft.get_excluded_links(self._context.wall_time) if policy.is_forced else draft.excluded_links
        for pins in self._list_pins(draft, base, policy.may_relocate):
            for avoid_links in (excluded, frozenset()) if policy.is_forced and excluded else (excluded,):
                for omit_backup in (False, True) if policy.may_omit_backup and draft.request.protected else (False,):
                    yield base._replace(avoid_links=avoid_links, omit_backup=omit_backup, pins=pins)

    def _list_pins(self, draft: Slice, options: PlanOptions, may_relocate: bool) -> list[dict[str, str]]:
        """Pin every function whose node is usable, then only those whose links are too, and then none."""
        spec, previous, topology = draft.spec, options.previous, self._context.ledger.topology
        if spec.request.is_chain and not spec.function_names:
            return [{}]
        nodes = {key: instance.node for key, instance in draft.function_instances.items()}
        nodes |= {key: host.node for key, host in draft.hosts.items()} | (previous.node_mapping if previous else {})
        pins = {key: nodes[key] for key in spec.functions if nodes.get(key) in topology.node_index}
        if not may_relocate:
            return [pins]
        exclusion = self._planner.get_exclusion(draft, options)
        drained_nodes = self._context.restrictions.drained.nodes
        pins = {key: node for key, node in pins.items() if node not in exclusion.nodes and node not in drained_nodes}
        hit_ids = {
            member.node_id
            for link, route in zip(spec.links, previous.link_mapping if previous else (), strict=False)
            if not exclusion.nodes.isdisjoint(route.nodes)
            or any(each in exclusion.links or each not in topology.link_index for each in route.links)
            for member in link.members
        }
        levels = [pins, {key: node for key, node in pins.items() if key not in hit_ids}, {}]
        return [level for index, level in enumerate(levels) if level not in levels[:index]]

    def _find_borrowed_plan(self, draft: Slice, attempts: list[PlanOptions]) -> Plan | None:
        """Plan on what hard slices leave free now. If a booking needs that later, the slice holds it until then."""
        context, what_if = self._context, attempts[0].what_if
        squeezes = draft.request.availability == 1 and bool(self._overbooking.slices)
        if not (squeezes or context.table.bookings):
            return None
        until = min(context.wall_time + MIN_HOLD_S, get_end(draft))
        residual = context.calendar.get_residual(draft.replace(held_until=until), context.wall_time, what_if)
        for options in attempts:
            plan = self._planner.find_plan(draft, options._replace(ignores_forecast=squeezes), residual)
            if isinstance(plan, Plan):
                held_until = context.calendar.find_hold_limit(plan, until, what_if) if context.table.bookings else None
                return plan._replace(slice=plan.slice.replace(held_until=held_until))
        return None


def _count_move(draft: Slice, plan: Plan) -> Plan:
    assert plan.slice.embedding
    has_moved = draft.embedding is None or draft.embedding[:2] != plan.slice.embedding[:2]
    return plan._replace(slice=plan.slice.replace(moves=draft.moves + has_moved))
