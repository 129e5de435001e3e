"""Selects the slices that must make way for one of higher priority."""

from collections.abc import Container, Sequence
from itertools import groupby

from ryu_dcbns.model.slice import Slice
from ryu_dcbns.slicing.calendar import get_end, is_future
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import Plan
from ryu_dcbns.slicing.load_index import WhatIf
from ryu_dcbns.slicing.planner import Planner, PlanOptions
from ryu_dcbns.slicing.states import STABLE_STATES
from ryu_dcbns.slicing.table import SliceEntry


class Preemption:
    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner = context, planner

    def find_plan(self, draft: Slice, options: PlanOptions, exempt_ids: Container[str] = ()) -> Plan | None:
        """Place `draft`, which does not fit, by releasing the fewest priority levels, lowest first, that let it."""
        ordered = sorted(self._list_candidates(draft, options.what_if, exempt_ids), key=lambda entry: entry.rank)
        levels = [list(level) for _, level in groupby(ordered[::-1], key=lambda entry: entry.slice.request.priority)]
        found, infeasible_count, feasible_count, level_count = None, 0, len(levels) + 1, len(levels)
        while level_count > infeasible_count:
            released = [entry for level in levels[:level_count] for entry in level]
            what_if = options.what_if._replace(released=(*options.what_if.released, *released))
            result = self._planner.find_plan(draft, options._replace(dry_run=True, what_if=what_if))
            if isinstance(result, Plan) or result.is_declined:
                found, feasible_count = (result, released), level_count
            else:
                infeasible_count = level_count
            level_count = (infeasible_count + feasible_count) // 2
        if found is None or not isinstance(plan := found[0], Plan):
            return None
        return plan._replace(victim_ids=self._select_victims(plan.slice, options.what_if, found[1][::-1]))

    def _list_candidates(self, draft: Slice, what_if: WhatIf, exempt_ids: Container[str]) -> list[SliceEntry]:
        """A booking stops no running slice: it can displace only other bookings."""
        is_booking, priority = is_future(draft, self._context.wall_time), draft.request.priority
        start, end, released = draft.starts_at, get_end(draft), set(what_if.released)
        return [
            entry
            for entry in self._context.table.iterate_entries(STABLE_STATES)
            if (other := entry.slice).request.priority < priority
            and other.embedding
            and other.id not in exempt_ids
            and entry not in released
            and (other.starts_at < end and start < get_end(other) if other.state == "scheduled" else not is_booking)
        ]

    def _select_victims(self, slice_: Slice, what_if: WhatIf, released: Sequence[SliceEntry]) -> tuple[str, ...]:
        """Give `released` their resources back, in order, and return the ids of those that no longer fit."""
        assert slice_.embedding
        calendar, wall_time = self._context.calendar, self._context.wall_time
        nodes = {
            *slice_.embedding.node_mapping.values(),
            *(node for each in slice_.embedding.routes for node in each.nodes),
        }
        neighbors = [
            entry for entry in released if entry.slice.embedding and entry.slice.embedding.uses_any(nodes, set())
        ]
        absent = {*what_if.released, *neighbors}
        what_if, victim_ids = what_if._replace(released=absent), []
        needs_index, residual = (
            calendar.needs_index(slice_, wall_time, what_if),
            calendar.get_residual(slice_, wall_time, what_if),
        )
        for entry in neighbors:
            absent.remove(entry)
            trial = (
                calendar.get_residual(slice_, wall_time, what_if)
                if needs_index
                else residual.add_resources(entry.resources, -1)
            )
            if self._planner.fits_embedding(slice_, trial):
                residual = trial
            else:
                absent.add(entry)
                victim_ids.append(entry.slice.id)
        return tuple(victim_ids)
