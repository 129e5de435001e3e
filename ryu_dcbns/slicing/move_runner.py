"""Runs one move: plans it by the rules of its kind, and begins its transaction or records why there is none."""

import math
from enum import IntEnum
from typing import NamedTuple

from ryu_dcbns.model.embedding import Embedding, compute_rtt_ms
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.slicing.calendar import is_future
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import FindHost, Plan, PublishEvent, describe_route
from ryu_dcbns.slicing.faults import Fault, find_booking_fault, find_fault
from ryu_dcbns.slicing.hosts import refresh_hosts
from ryu_dcbns.slicing.load_index import WhatIf
from ryu_dcbns.slicing.move_planner import MovePlanner, MovePolicy
from ryu_dcbns.slicing.planner import PlanFailure, Planner
from ryu_dcbns.slicing.rejections import RejectionBuilder
from ryu_dcbns.slicing.states import (
    AT_RISK,
    REROUTING,
    SCHEDULED,
    STABLE_STATES,
    UNPROTECTED,
    UNREACHABLE,
)
from ryu_dcbns.slicing.table import SliceEntry
from ryu_dcbns.slicing.transactions import Change, TransactionManager

# The hold-down before the next remediation doubles each time, and is reset after twice its maximum without one.
MIN_HOLD_DOWN_S, MAX_HOLD_DOWN_S = 10.0, 320.0
# A diagnosis costs more than a search, so in a large failure the later slices name only the fault.
MAX_DIAGNOSES = 50
# A route is faster only if its delay is below this share of the other's, since measured delays vary.
_FASTER_SHARE = 0.9

_RECOVERY = MovePolicy(is_forced=True, may_omit_backup=True, may_relocate=True, may_borrow=True)
_DRAIN = MovePolicy(may_omit_backup=True, may_relocate=True, may_borrow=True)
_REBOOKING = MovePolicy(is_forced=True, may_relocate=True)


class MoveKind(IntEnum):
    """In the order in which they are served."""

    FAILURE = 0
    START = 1
    DRAIN = 2
    REMEDIATION = 3
    REBOOKING = 4
    RETRY = 5
    REVERSION = 6


class Move(NamedTuple):
    kind: MoveKind
    entry: SliceEntry
    # The version of the slice for which the move was requested.
    origin: Slice
    cause: str
    fault: Fault | None = None
    excluded_links: frozenset[str] = frozenset()
    actor: str | None = None


class MoveRunner:
    def __init__(
        self,
        context: Context,
        planner: Planner,
        move_planner: MovePlanner,
        rejections: RejectionBuilder,
        transactions: TransactionManager,
    ) -> None:
        self._context, self._planner, self._move_planner = context, planner, move_planner
        self._rejections, self._transactions = rejections, transactions
        # The slices that could not leave a drained link or node, with the reason.
        self.stranded: dict[SliceEntry, str] = {}
        self.diagnosis_count = 0

    def run_move(self, move: Move) -> float:
        """Return the monotonic time after which a retry could succeed without any other change, or infinity."""
        kind, entry = move.kind, move.entry
        if kind is MoveKind.FAILURE:
            self._recover_slice(move)
        elif entry.state not in STABLE_STATES:
            pass
        elif kind is MoveKind.START:
            self._start_booking(entry)
        elif kind is MoveKind.DRAIN:
            self._leave_drained(move)
        elif kind is MoveKind.REBOOKING:
            self._rebook_slice(entry)
        elif entry.slice is not move.origin:
            pass
        elif kind is MoveKind.REMEDIATION:
            self._remediate_violation(move)
        elif kind is MoveKind.REVERSION:
            self._revert_slice(move)
        else:
            return self._retry_slice(move)
        return math.inf

    def release_slice(self, entry: SliceEntry, fault: Fault) -> Move:
        """Release the reservation of a slice that `fault` hit, and return the move that must follow."""
        origin = entry.slice
        self._transactions.set_status(entry, origin.release_embedding(fault.reason), REROUTING)
        return Move(MoveKind.FAILURE, entry, origin, fault.reason, fault)

    def begin_move(
        self, entry: SliceEntry, plan: Plan, cause: str, kind: str = "moved", actor: str | None = None
    ) -> None:
        slice_ = plan.slice
        message = f"{cause}; now on {describe_route(slice_, slice_.placement)}"
        event = PublishEvent(kind, slice_.id, message, slice_.request.tenant, actor)
        self._transactions.begin_transaction([Change(slice_.id, plan, True, event)])

    def begin_uninstall(self, entry: SliceEntry, reason: str) -> None:
        self._context.publish_event("degraded", entry.slice.id, reason)
        plan = Plan(entry.slice.release_embedding(reason), ResourceVector())
        self._transactions.begin_transaction([Change(entry.slice.id, plan)])

    def mark_unreachable(self, entry: SliceEntry, slice_: Slice, reason: str) -> None:
        """Degrade `slice_`, which keeps its rules and its reservation."""
        self._transactions.set_status(entry, slice_.replace(state="degraded", reason=reason), UNREACHABLE)
        self._context.publish_event("degraded", slice_.id, reason)

    def plan_drain(self, entry: SliceEntry, what_if: WhatIf) -> Plan | str:
        """Return a plan that uses nothing drained, or the reason why there is none. `what_if` releases `entry`."""
        slice_, restrictions = entry.slice, self._context.restrictions
        cause = restrictions.describe_drained_use(slice_.embedding) or "its new route is drained"
        policy = _DRAIN._replace(may_omit_backup=slice_.state != "scheduled")
        result = self._find_move(slice_.replace(excluded_links=frozenset()), slice_.embedding, what_if, policy)
        if not isinstance(result, Plan):
            return f"{cause}, and no other route fits"
        if remaining := restrictions.describe_drained_use(result.slice.embedding):
            return f"{remaining}, and the slice has an endpoint or a via node there"
        return result._replace(slice=result.slice.replace(excluded_links=slice_.excluded_links))

    def _find_move(
        self, slice_: Slice, previous: Embedding | None, what_if: WhatIf, policy: MovePolicy
    ) -> Plan | PlanFailure | None:
        """Return `None` if one of its hosts is missing."""
        draft = refresh_hosts(slice_, self._context.snapshot)
        return self._move_planner.find_move(draft, previous, what_if, policy) if draft else None

    def _describe_failure(self, cause: str, failure: PlanFailure | None) -> str:
        if failure is None or self.diagnosis_count >= MAX_DIAGNOSES:
            return f"{cause}, and no other route fits"
        self.diagnosis_count += 1
        return f"{cause}, and no other route fits: {self._rejections.explain_failure(failure).reason}"

    def _recover_slice(self, move: Move) -> None:
        context, entry, origin = self._context, move.entry, move.origin
        assert move.fault and origin.embedding
        result = self._find_move(entry.slice, origin.embedding, WhatIf((entry,)), _RECOVERY)
        if isinstance(result, Plan):
            self.begin_move(entry, result, move.cause)
            return
        reason, residual = (
            self._describe_failure(move.cause, result),
            context.calendar.get_residual(origin, context.wall_time),
        )
        # Behind a switch that does not answer, the old route may still be carrying the traffic.
        if (
            move.fault.is_confirmed
            or residual.find_shortfall(origin.compute_resources(), ignore_absent=True)
            or origin.embedding.uses_any(*context.restrictions.get_requested_exclusion(origin))
        ):
            self.begin_uninstall(entry, reason)
        else:
            self.mark_unreachable(entry, origin, reason)

    def _start_booking(self, entry: SliceEntry) -> None:
        context, slice_ = self._context, entry.slice
        if slice_.state != "scheduled" or is_future(slice_, context.wall_time):
            return
        assert slice_.embedding
        fault = find_fault(slice_, context.snapshot)
        if not fault:
            plan = self._planner.apply_embedding(slice_, slice_.embedding)
            if not (shortfall := context.ledger.get_residual().find_shortfall(plan.resources)):
                self.begin_move(entry, plan, "its start time has come", "started")
                return
        reason = f"its start time has come, but {fault.reason if fault else shortfall}"
        self._recover_slice(self.release_slice(entry, Fault(reason, True)))

    def _leave_drained(self, move: Move) -> None:
        entry = move.entry
        if not (cause := self._context.restrictions.describe_drained_use(entry.slice.embedding)):
            self.stranded.pop(entry, None)
        elif isinstance(result := self.plan_drain(entry, WhatIf((entry,))), Plan):
            self.stranded.pop(entry, None)
            self.begin_move(entry, result, cause, actor=move.actor)
        elif self.stranded.get(entry) != result:
            self.stranded[entry] = result
            self._context.publish_event("move_failed", entry.slice.id, result)

    def _rebook_slice(self, entry: SliceEntry) -> None:
        """A booking with nowhere to go keeps its reservation, since the network may be repaired before it starts."""
        slice_ = entry.slice
        if slice_.state != "scheduled":
            return
        context = self._context
        if not (fault := find_booking_fault(entry, context.snapshot, context.calendar, context.wall_time)):
            if entry.state is AT_RISK:
                self._transactions.set_status(entry, slice_.replace(reason=None), SCHEDULED)
                context.publish_event("recovered", slice_.id, "its booked route is available again")
            return
        result = self._find_move(slice_, slice_.embedding, WhatIf((entry,)), _REBOOKING)
        if isinstance(result, Plan):
            self.begin_move(entry, result, fault.reason)
        elif fault.is_shortfall:
            self.begin_uninstall(entry, self._describe_failure(fault.reason, result))
        elif entry.state is SCHEDULED:
            reason = self._describe_failure(fault.reason, result)
            self._transactions.set_status(entry, slice_.replace(reason=reason), AT_RISK)
            context.publish_event("at_risk", slice_.id, reason)

    def _remediate_violation(self, move: Move) -> None:
        context, entry, damping = self._context, move.entry, move.entry.damping
        draft = entry.slice.replace(
            excluded_links=move.excluded_links, excluded_until=context.wall_time + MAX_HOLD_DOWN_S
        )
        result = self._find_move(draft, draft.embedding, WhatIf((entry,)), MovePolicy(may_omit_backup=True))
        if isinstance(result, Plan):
            self.begin_move(entry, result, move.cause)
            is_calm = context.now - damping.moved_at > 2 * MAX_HOLD_DOWN_S
            hold_down_s = MIN_HOLD_DOWN_S if is_calm else min(2 * damping.hold_down_s, MAX_HOLD_DOWN_S)
            entry.damping = damping._replace(moved_at=context.now, hold_down_s=hold_down_s, is_stuck=False)
            return
        if not damping.is_stuck:
            links = ", ".join(sorted(move.excluded_links))
            context.publish_event("move_failed", draft.id, f"no route within its bounds avoids link {links}")
        entry.damping = damping._replace(is_stuck=True)

    def _revert_slice(self, move: Move) -> None:
        """Move to a better route between the same hosts and running functions, with no less protection."""
        entry, slice_ = move.entry, move.origin
        avoided = move.excluded_links | slice_.get_excluded_links(self._context.wall_time)
        policy = MovePolicy(may_omit_backup=slice_.lacks_backup, keeps_routes=False)
        plan = self._find_move(slice_.replace(excluded_links=avoided), slice_.embedding, WhatIf((entry,)), policy)
        if isinstance(plan, Plan) and plan.slice.hosts == slice_.hosts and self._is_better(plan.slice, slice_):
            self.begin_move(
                entry, plan._replace(slice=plan.slice.replace(excluded_links=slice_.excluded_links)), move.cause
            )

    def _is_better(self, new: Slice, old: Slice) -> bool:
        """Compare the delay first for uRLLC, and the number of links first for the other types."""
        assert new.embedding and old.embedding
        new_links, old_links = new.embedding.primary_links, old.embedding.primary_links
        topology = self._context.ledger.topology
        if old.held_until or not all(link in topology.link_index for link in old_links):
            return True
        new_ms, old_ms = (compute_rtt_ms(topology, links) for links in (new_links, old_links))
        is_faster, is_shorter = new_ms < _FASTER_SHARE * old_ms, len(new_links) < len(old_links)
        if old.request.type == "urllc":
            return is_faster or (is_shorter and new_ms <= old_ms)
        return is_shorter or (is_faster and len(new_links) == len(old_links))

    def _retry_slice(self, move: Move) -> float:
        context, entry, slice_ = self._context, move.entry, move.origin
        what_if, is_unprotected = WhatIf((entry,)), entry.state is UNPROTECTED
        if is_unprotected:
            draft = refresh_hosts(slice_, context.snapshot)
            result = draft and (
                self._planner.find_backup(draft, what_if)
                or self._move_planner.find_move(draft, draft.embedding, what_if, MovePolicy())
            )
        else:
            policy = _REBOOKING if is_future(slice_, context.wall_time) else _RECOVERY
            result = self._find_move(slice_, slice_.embedding or entry.last_embedding, what_if, policy)
        if isinstance(result, Plan):
            assert result.slice.embedding
            has_moved = is_unprotected and result.slice.moves != slice_.moves
            self.begin_move(entry, result, move.cause, "moved" if has_moved else "recovered")
            return math.inf
        hosts, node_by_dpid = context.snapshot.hosts, context.snapshot.switch_topology.node_by_dpid
        context.effects += [
            FindHost(host.ip)
            for host in slice_.hosts.values()
            if host.ip and host.ip not in hosts and host.switch_port.dpid in node_by_dpid
        ]
        is_waiting = is_unprotected and result and slice_.get_excluded_links(context.wall_time)
        return slice_.excluded_until - context.wall_offset_s if is_waiting else math.inf
