"""Handles the commands that create, update and remove slices."""

import math
from datetime import UTC, datetime

from ryu_dcbns.model.decision import AdmissionRejectedError, Rejection
from ryu_dcbns.model.errors import InvalidInputError
from ryu_dcbns.model.request import SliceRequest, format_time
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.spec import SliceSpec, compile_request
from ryu_dcbns.slicing.calendar import is_future
from ryu_dcbns.slicing.connection_checks import check_connections
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import Plan, PublishEvent, Reply, describe_route
from ryu_dcbns.slicing.endpoints import EndpointResolver
from ryu_dcbns.slicing.events import CreateSlices, DeleteSlice, ExpireSlice, UpdateSlice
from ryu_dcbns.slicing.hosts import refresh_hosts
from ryu_dcbns.slicing.load_index import NO_CHANGES, WhatIf
from ryu_dcbns.slicing.move_planner import MovePlanner, MovePolicy
from ryu_dcbns.slicing.planner import PlanFailure, Planner, PlanOptions
from ryu_dcbns.slicing.preemption import Preemption
from ryu_dcbns.slicing.rejections import RejectionBuilder
from ryu_dcbns.slicing.table import SliceEntry
from ryu_dcbns.slicing.transactions import Change, TransactionManager

# An earlier `start_at` is a mistake. A later one that has passed is a slow request or a skewed clock, and means now.
MAX_START_DELAY_S = 60.0
_FIELDS_WITHOUT_RESOURCES = {"lifetime_s", "priority", "preempt"}
_CREATION = PlanOptions(is_admitted=False, dry_run=False)
_RESIZE = MovePolicy(is_forced=True, may_relocate=True)


class AdmissionControl:
    """The slices that a command names are in a stable state. A method that raises has changed nothing."""

    def __init__(
        self,
        context: Context,
        resolver: EndpointResolver,
        planner: Planner,
        preemption: Preemption,
        move_planner: MovePlanner,
        rejections: RejectionBuilder,
        transactions: TransactionManager,
    ) -> None:
        self._context, self._resolver, self._planner, self._preemption = context, resolver, planner, preemption
        self._move_planner, self._rejections, self._transactions = move_planner, rejections, transactions

    def create_slices(self, command: CreateSlices) -> None:
        """Plan each request on the capacity that those before it leave, and install them in one transaction."""
        context, what_if = self._context, NO_CHANGES
        plans: dict[str, Plan] = {}
        new_plans: list[Plan] = []
        exempt_ids: set[str] = set()
        try:
            for index, request in enumerate(command.requests, 1):
                if request.id in plans:
                    raise InvalidInputError(f"id {request.id!r} is used by two of the slices")
                if request.id in context.table.entries:
                    plans[request.id] = self._repeat_request(context.table.entries[request.id], request)
                    exempt_ids.add(request.id)
                    continue
                plan = self._plan_new_slice(command, request, what_if, exempt_ids)
                plans[plan.slice.id] = plan
                new_plans.append(plan)
                if index < len(command.requests):
                    context.register_slice(plan.slice)
                    victims = [context.table.entries[each] for each in plan.victim_ids]
                    what_if = WhatIf((*what_if.released, *victims), (*what_if.added, plan))
        except AdmissionRejectedError as error:
            if not command.dry_run:
                subject = request.id or request.type
                context.effects.append(PublishEvent("refused", subject, str(error), request.tenant, command.actor))
            raise
        finally:
            for plan in what_if.added:
                context.unregister_slice(plan.slice.id)
        if command.dry_run or not new_plans:
            context.effects.append(Reply(command, list(plans.values())))
        else:
            changes = [Change(plan.slice.id, plan, True, _describe_creation(plan, command.actor)) for plan in new_plans]
            self._transactions.begin_transaction(changes, command, list(plans.values()))

    def update_slice(self, command: UpdateSlice) -> None:
        context, entry = self._context, self._context.table.get_entry(command.slice_id)
        slice_, what_if, wall_time = entry.slice, WhatIf((entry,)), context.wall_time
        draft = self._build_update(slice_, command)
        if rejection := context.classifiers.find_conflict(draft, wall_time) or self._find_quota_excess(
            draft, what_if, slice_
        ):
            raise AdmissionRejectedError(rejection)
        plan = None
        if command.change.model_fields_set <= _FIELDS_WITHOUT_RESOURCES:
            plan = Plan(draft, draft.compute_resources())
        if plan and context.table.bookings and draft.expires_at != slice_.expires_at:
            # A longer lifetime may reach into a booking.
            residual = context.calendar.get_residual(draft, wall_time, what_if)
            plan = None if residual.find_shortfall(plan.resources, ignore_absent=True) else plan
        install = plan is None
        if plan is None:
            plan, on_link_addresses = self._plan_resize(entry, draft), context.snapshot.on_link_addresses
            plan = plan._replace(slice=context.addresses.assign_addresses(plan.slice, on_link_addresses, slice_))
        message = _describe_update(slice_.request, draft.request)
        event = PublishEvent("resized", slice_.id, message, draft.request.tenant, command.actor)
        self._transactions.begin_transaction([Change(slice_.id, plan, install, event)], command, [plan])

    def remove_slice(self, command: DeleteSlice | ExpireSlice) -> None:
        table, is_expiry = self._context.table, isinstance(command, ExpireSlice)
        if is_expiry:
            entry = table.entries.get(command.slice_id)
            expires_at = entry.slice.expires_at if entry else None
            if expires_at is None or expires_at - self._context.wall_offset_s > self._context.now:
                return
        request = table.get_entry(command.slice_id).slice.request
        kind, actor = ("deleted", command.actor) if isinstance(command, DeleteSlice) else ("expired", None)
        event = PublishEvent(kind, command.slice_id, f"{_format_rate(request)} released", request.tenant, actor)
        self._transactions.begin_transaction(
            [Change(command.slice_id, None, event=event)], None if is_expiry else command
        )

    def build_draft(self, request: SliceRequest, slice_id: str) -> Slice:
        spec = compile_request(request)
        hosts = self._resolver.resolve_hosts(spec, self._context.snapshot)
        return Slice.create_draft(slice_id, spec, self._context.wall_time, hosts)

    def _repeat_request(self, entry: SliceEntry, request: SliceRequest) -> Plan:
        if entry.slice.request.model_dump(exclude={"id"}) != request.model_dump(exclude={"id"}):
            reason = f"slice {request.id} exists with other terms; change it with PATCH, or choose another id"
            raise AdmissionRejectedError(Rejection(reason=reason, constraint="id"))
        return Plan(entry.slice, entry.resources)

    def _plan_new_slice(
        self, command: CreateSlices, request: SliceRequest, what_if: WhatIf, exempt_ids: set[str]
    ) -> Plan:
        context = self._context
        draft = self.build_draft(request, request.id or context.table.generate_id())
        if request.start_at:
            self._check_start(request.start_at)
        if request.via or request.avoid or request.disjoint_from:
            peer_ids = [each.id for each in command.requests if each.id]
            context.restrictions.check_names(draft, None, context.snapshot.switch_topology, peer_ids)
        options = (
            _CREATION._replace(dry_run=command.dry_run, what_if=what_if)
            if command.dry_run or what_if.added
            else _CREATION
        )
        rejection = context.classifiers.find_conflict(draft, draft.created_at)
        if rejection := rejection or (self._find_quota_excess(draft, what_if) if request.tenant else None):
            raise self._rejections.build_error(PlanFailure(draft, options, rejection), command.diagnose)
        result = self._planner.find_plan(draft, options, None, command.decision)
        if isinstance(result, Plan):
            plan = result
        elif (
            request.preempt
            and not result.is_declined
            and (found := self._preemption.find_plan(draft, options, exempt_ids))
        ):
            plan = found
        else:
            raise self._rejections.build_error(result, command.diagnose)
        return Plan(context.addresses.assign_addresses(plan.slice, context.snapshot.on_link_addresses), *plan[1:])

    def _find_quota_excess(self, draft: Slice, what_if: WhatIf, previous: Slice | None = None) -> Rejection | None:
        """A preempted slice still counts against its tenant's quota, so only `previous` is released."""
        what_if = what_if if previous else what_if._replace(released=())
        return self._context.quotas.find_excess(draft, self._context.wall_time, what_if, previous)

    def _check_start(self, start_at: datetime) -> None:
        if start_at.timestamp() < (wall_time := self._context.wall_time) - MAX_START_DELAY_S:
            raise InvalidInputError(f"start_at {format_time(start_at)} has passed: it is {format_time(int(wall_time))}")

    def _build_update(self, slice_: Slice, command: UpdateSlice) -> Slice:
        """Return `slice_` with its new spec, or raise `InvalidInputError`."""
        context, old_spec, request = self._context, slice_.spec, command.change.apply_to(slice_.request)
        if request.start_at != slice_.request.start_at:
            if not is_future(slice_, context.wall_time):
                raise InvalidInputError("start_at cannot change once the slice has started")
            now = datetime.fromtimestamp(context.wall_time, UTC)
            self._check_start(request.start_at or now)
            request = request.model_copy(update={"start_at": max(request.start_at or now, now)})
        spec = compile_request(request)
        if (spec.endpoints, spec.vlans) != (old_spec.endpoints, old_spec.vlans):
            raise InvalidInputError("the endpoints of a slice cannot change; create a new slice")
        if spec.function_names != old_spec.function_names:
            raise InvalidInputError("the functions that a slice runs cannot change; create a new slice")
        removed_ids = old_spec.functions.keys() - spec.functions.keys()
        draft = slice_.replace(
            spec=spec, hosts={key: host for key, host in slice_.hosts.items() if key not in removed_ids}
        )
        age_s = context.wall_time - draft.starts_at
        if "lifetime_s" in command.change.model_fields_set and (request.lifetime_s or math.inf) <= age_s:
            origin = "start" if request.start_at else "creation"
            raise InvalidInputError(f"lifetime_s counts from the slice's {origin}, which was {age_s:.1f} s ago")
        check_connections(
            spec, {key: host for key, host in draft.hosts.items() if key in spec.endpoints}, context.is_live
        )
        context.restrictions.check_names(draft, slice_, context.snapshot.switch_topology, ())
        return draft

    def _plan_resize(self, entry: SliceEntry, draft: Slice) -> Plan:
        """Keep the slice on its embedding if it fits there, and otherwise move it."""
        slice_, what_if = entry.slice, WhatIf((entry,))
        if plan := self._plan_in_place(entry, draft):
            return plan
        refreshed = refresh_hosts(draft, self._context.snapshot)
        if refreshed is None:
            reason = f"the slice cannot be placed now: {slice_.reason}"
            raise AdmissionRejectedError(Rejection(reason=reason, constraint="route"))
        result = self._move_planner.find_move(refreshed, slice_.embedding or entry.last_embedding, what_if, _RESIZE)
        if not isinstance(result, Plan):
            raise self._rejections.build_error(result)
        return result

    def _plan_in_place(self, entry: SliceEntry, draft: Slice) -> Plan | None:
        context, slice_, topology = self._context, entry.slice, self._context.ledger.topology
        old, new, embedding = slice_.request, draft.request, slice_.embedding
        if (
            embedding is None
            or slice_.state == "degraded"
            or _get_shape(draft.spec) != _get_shape(slice_.spec)
            or new.protected > old.protected
            or (new.via and new.via != old.via)
        ):
            return None
        embedding = embedding if new.protected else embedding._replace(backups={})
        if embedding.uses_any(*context.restrictions.get_requested_exclusion(draft)) or not all(
            link in topology.link_index for route in embedding.routes for link in route.links
        ):
            return None
        if draft.spec.path_constraints != slice_.spec.path_constraints and embedding.find_exceeded_bound(
            draft.spec, topology
        ):
            return None
        plan = self._planner.apply_embedding(draft, embedding)
        if not self._planner.fits_embedding(
            plan.slice, context.calendar.get_residual(draft, context.wall_time, WhatIf((entry,)))
        ):
            return None
        keeps_labels = embedding == slice_.embedding and not new.links and plan.slice.state == "active"
        return plan._replace(slice=plan.slice.replace(allocation=slice_.allocation)) if keeps_labels else plan


def _get_shape(spec: SliceSpec) -> object:
    return list(spec.functions), [[member.node_id for member in link.members] for link in spec.links]


def _describe_creation(plan: Plan, actor: str | None) -> PublishEvent:
    slice_, placement = plan.slice, plan.decision.placement if plan.decision else None
    request = slice_.spec.request
    message = f"{request.type}, {_format_rate(request)} on {describe_route(slice_, placement)}"
    if slice_.state == "scheduled":
        message += f", from {format_time(slice_.starts_at)}"
    return PublishEvent("created", slice_.id, message, request.tenant, actor)


def _format_rate(request: SliceRequest) -> str:
    return f"{request.bandwidth_mbps or request.total_mbps:g} Mbit/s"


def _describe_update(old: SliceRequest, new: SliceRequest) -> str:
    fields = [field for field, value in new if value != getattr(old, field)]
    before, after = ({**dict(each), **each.model_dump()} for each in (old, new))
    changes = [f"{field} from {_format_value(before[field])} to {_format_value(after[field])}" for field in fields]
    return ", ".join(changes) or "no change"


def _format_value(value: object) -> str:
    if isinstance(value, dict):
        return "(" + " ".join(f"{key} {_format_value(item)}" for key, item in value.items() if item is not None) + ")"
    if isinstance(value, list):
        return " ".join(map(_format_value, value)) or "none"
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else str(value).lower()
