"""`SliceManager`: the one slice lifecycle. It takes events and the time, and returns effects."""

import math
from ipaddress import IPv4Network

from ryu_dcbns.agent.engine import Decision, Engine
from ryu_dcbns.agent.policy import Offer
from ryu_dcbns.model.decision import Demand
from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.network import Network
from ryu_dcbns.model.request import SliceRequest
from ryu_dcbns.model.resources import ResourceVector
from ryu_dcbns.model.tenant import Quota
from ryu_dcbns.model.usage import UsageSettings
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing import events
from ryu_dcbns.slicing.admission import AdmissionControl
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.drains import DrainManager
from ryu_dcbns.slicing.effects import Effect, PersistSlice, PublishEvent, Reply, RestoreRules
from ryu_dcbns.slicing.endpoints import EndpointResolver
from ryu_dcbns.slicing.move_planner import MovePlanner
from ryu_dcbns.slicing.move_runner import MoveRunner
from ryu_dcbns.slicing.moves import MIN_RETRY_INTERVAL_S, MoveQueue
from ryu_dcbns.slicing.overbooking import Overbooking
from ryu_dcbns.slicing.planner import Planner, PlanOptions
from ryu_dcbns.slicing.preemption import Preemption
from ryu_dcbns.slicing.recovery import FailureRecovery
from ryu_dcbns.slicing.rejections import RejectionBuilder
from ryu_dcbns.slicing.reversion import Reversion
from ryu_dcbns.slicing.scheduler import Scheduler
from ryu_dcbns.slicing.sla import SlaTracker
from ryu_dcbns.slicing.states import (
    INSTALLING,
    REMOVED,
    REMOVING,
    REROUTING,
    RESTORED,
    STABLE_STATES,
    UNPLACED,
    derive_stable_state,
)
from ryu_dcbns.slicing.table import SliceEntry
from ryu_dcbns.slicing.transactions import TransactionManager

# Decisions made on a replaced topology are detached from it in batches, so that recovery is not delayed.
DETACHMENTS_PER_EVENT, DETACHMENT_INTERVAL_S = 25, 0.05


class SliceManager:
    """It is not reentrant: a driver passes one event at a time, even while a user's policy blocks.

    `network` is the network file. Without `requires_hosts`, an endpoint may be a bare node. `first_id` is the number
    in the first generated slice id.
    """

    def __init__(
        self,
        engine: Engine,
        network: Network,
        address_pool: IPv4Network,
        *,
        requires_hosts: bool = True,
        reports_outcomes: bool = True,
        remediates: bool = True,
        first_id: int = 0,
        usage: UsageSettings = UsageSettings(),  # noqa: B008
    ) -> None:
        self._context = context = Context(engine, address_pool, first_id, requires_hosts)
        self.table, self.ledger, self.calendar = context.table, context.ledger, context.calendar
        self.overbooking = Overbooking(context, usage)
        self._planner = planner = Planner(context, self.overbooking)
        preemption, rejections = Preemption(context, planner), RejectionBuilder(context, planner)
        move_planner = MovePlanner(context, planner, preemption, self.overbooking)
        self._transactions = transactions = TransactionManager(context)
        self._resolver = resolver = EndpointResolver(network, requires_hosts)
        self._admission = AdmissionControl(
            context, resolver, planner, preemption, move_planner, rejections, transactions
        )
        self._runner = runner = MoveRunner(context, planner, move_planner, rejections, transactions)
        self._moves = moves = MoveQueue(context, runner, transactions)
        self._recovery = FailureRecovery(context, planner, transactions, runner, moves)
        self._scheduler, self._reversion = Scheduler(context, moves, self._recovery), Reversion(context, moves)
        self._drains = DrainManager(context, runner, moves, self._reversion)
        self.sla = SlaTracker(context, moves, reports_outcomes=reports_outcomes, remediates=remediates)
        # Commands that wait until the slices hit by a failure have had their pick of the capacity.
        self._deferred_commands: list[events.Command] = []
        self._stale_decisions: list[Decision] = []
        self._detach_at = math.inf

    @property
    def snapshot(self) -> NetworkSnapshot:
        return self._context.snapshot

    @property
    def drained_links(self) -> frozenset[str]:
        return frozenset(self._context.restrictions.drained.links)

    @property
    def drained_nodes(self) -> frozenset[str]:
        return frozenset(self._context.restrictions.drained.nodes)

    def get_tenant_usage(self, tenant: str) -> Quota:
        """Return what the slices of `tenant` count against its quota at the time of the last event."""
        return self._context.quotas.get_usage(tenant, self._context.wall_time)

    def handle_event(self, event: events.Event, now: float) -> list[Effect]:
        """`now` is monotonic. Each command gets exactly one `Reply`, from this call or a later one."""
        context = self._context
        context.now = now
        match event:
            case events.CreateSlices() | events.UpdateSlice() | events.DeleteSlice() | events.ExpireSlice():
                self._handle_command(event)
            case events.TransactionCompleted():
                self._complete_transaction(event)
            case events.HealthReported(slice_id, health):
                self.sla.handle_report(slice_id, health)
            case events.TimerExpired():
                self._run_due_work()
            case events.NetworkChanged(snapshot):
                self._set_snapshot(snapshot)
                self._run_due_work()
            case events.SlicesLoaded():
                self._restore_slices(event)
            case events.WallClockChanged(offset_s):
                self._set_wall_offset(offset_s)
            case events.SetDrained():
                self._handle_command(event)
            case events.UsageMeasured(usages):
                for entry, links in self.overbooking.record_usage(usages):
                    self._moves.enqueue_remediation(entry, links, f"link {', '.join(sorted(links))} nears overload")
            case events.FunctionFaultReported(slice_id, evidence):
                self.sla.set_function_fault(slice_id, evidence)
            case events.FunctionsChanged(nodes):
                context.function_nodes = nodes
                self._moves.request_retry()
            case events.QuotasChanged(quotas):
                context.quotas.quotas = quotas
            case events.NetworkFileChanged(network):
                self._resolver.set_network(network)
        if self._deferred_commands and not self.table.by_state[REROUTING]:
            self.table.ready_commands += self._deferred_commands
            self._deferred_commands = []
        while self.table.ready_commands:
            self._handle_command(self.table.ready_commands.popleft())
        if self._drains.pending_drains:
            self._drains.reply_to_finished()
        effects, context.effects = context.effects, []
        return effects

    def get_deadline(self) -> float:
        """Return the time at which the driver must send `TimerExpired`. It may be past, or infinite."""
        expiry = self.table.get_next_expiry() - self._context.wall_offset_s
        return min(
            expiry,
            self._moves.get_deadline(),
            self._recovery.get_deadline(),
            self._scheduler.get_deadline(),
            self._reversion.deadline,
            self._detach_at,
        )

    def build_offer(self, request: SliceRequest, now: float) -> Offer:
        """Return the candidates for `request`, for a driver that makes the decision itself."""
        demand, residual = self.build_demand(request, now)
        return self._context.engine.build_offer(residual, demand, now)

    def build_demand(self, request: SliceRequest, now: float) -> tuple[Demand, Residual]:
        """Return `request` with its endpoints resolved and what is free for it, for a driver that embeds it itself."""
        self._context.now = now
        draft = self._admission.build_draft(request, request.id or "")
        residual = self.calendar.get_residual(draft, self._context.wall_time)
        return self._planner.build_demand(draft, residual, PlanOptions(is_admitted=False))

    def _handle_command(self, command: events.Command) -> None:
        if isinstance(command, events.CreateSlices):
            slice_ids, needs_capacity = [each.id for each in command.requests], True
        elif isinstance(command, events.SetDrained):
            slice_ids, needs_capacity = [], True
        else:
            slice_ids, needs_capacity = [command.slice_id], isinstance(command, events.UpdateSlice)
        for slice_id in slice_ids:
            if (entry := self.table.entries.get(slice_id or "")) and entry.state not in STABLE_STATES:
                entry.waiting_commands.append(command)
                return
        if needs_capacity and self.table.by_state[REROUTING]:
            self._deferred_commands.append(command)
            return
        try:
            if isinstance(command, events.CreateSlices):
                self._admission.create_slices(command)
            elif isinstance(command, events.UpdateSlice):
                self._admission.update_slice(command)
            elif isinstance(command, events.SetDrained):
                self._drains.set_drained(command)
            else:
                self._admission.remove_slice(command)
        except Exception as error:
            if isinstance(command, events.ExpireSlice):
                raise
            self._context.effects.append(Reply(command, error=error))

    def _complete_transaction(self, event: events.TransactionCompleted) -> None:
        transaction = self._transactions.complete_transaction(event)
        for entry in transaction.entries:
            request = entry.slice.spec.request
            if request.availability < 1 or entry.slice.id in self.overbooking.slices:
                self.overbooking.track_slice(entry)
            if request.start_at or entry.slice.held_until:
                self._scheduler.schedule_slice(
                    entry, self._context.wall_time + MIN_RETRY_INTERVAL_S if event.error else -math.inf
                )
            if entry.state is REMOVED:
                self.sla.remove_slice(entry.slice.id)
                self._runner.stranded.pop(entry, None)
                continue
            if event.error or entry.state is RESTORED or transaction.snapshot is not self.snapshot:
                self._recovery.mark_dirty(entry)
            if any(self._context.restrictions.drained):
                self._check_drained(entry, event.error)
        self._recovery.check_dirty_slices()
        if event.error or transaction.previous_states != [INSTALLING]:
            self._moves.request_retry()
            if self._scheduler.waiting_entries and not self.table.by_state[REMOVING]:
                self._scheduler.wake_waiting()

    def _check_drained(self, entry: SliceEntry, error: Exception | None) -> None:
        """A drain skips a slice whose transaction is in flight. After an error, the next try is a retry."""
        if error and self._context.restrictions.describe_drained_use(entry.slice.embedding):
            self._runner.stranded[entry] = f"it could not be moved: {error}"
        elif entry not in self._runner.stranded:
            self._moves.enqueue_drain(entry)

    def _run_due_work(self) -> None:
        context = self._context
        while self.table.get_next_expiry() - context.wall_offset_s <= context.now:
            self._handle_command(events.ExpireSlice(self.table.pop_next_expiry()))
        self._recovery.check_dirty_slices()
        self._scheduler.run_due_slices()
        if self._reversion.deadline <= context.now:
            self._reversion.enqueue_reversions()
        self._moves.run_due_moves()
        if self._detach_at <= context.now:
            for _ in range(min(len(self._stale_decisions), DETACHMENTS_PER_EVENT)):
                self._stale_decisions.pop().detach_topology()
            self._detach_at = context.now + DETACHMENT_INTERVAL_S if self._stale_decisions else math.inf

    def _set_snapshot(self, new: NetworkSnapshot) -> None:
        context, old = self._context, self._context.snapshot
        before, after = old.switch_topology.topology, new.switch_topology.topology
        context.set_snapshot(new)
        if before is not after:
            for kind, old_ids, new_ids in (
                ("switch", before.node_index.keys(), after.node_index.keys()),
                ("link", before.link_index.keys(), after.link_index.keys()),
            ):
                for state, ids in (("down", old_ids - new_ids), ("up", new_ids - old_ids)):
                    for name in sorted(ids):
                        context.effects.append(PublishEvent(f"{kind}_{state}", name, f"{kind} {name} is {state}"))
            old_links, new_links = before.link_index.keys(), after.link_index.keys()
            self._reversion.handle_link_changes(old_links - new_links, new_links - old_links)
            decisions = (entry.decision for entry in self.table.entries.values())
            self._stale_decisions = [decision for decision in decisions if decision and decision.is_attached]
            if self._stale_decisions:
                self._detach_at = min(self._detach_at, context.now + DETACHMENT_INTERVAL_S)
        self._recovery.handle_network_change(old, new)
        if old.switch_topology is not new.switch_topology or (old.hosts, old.host_link_mbps) != (
            new.hosts,
            new.host_link_mbps,
        ):
            self._moves.request_retry(is_urgent=True)

    def _restore_slices(self, event: events.SlicesLoaded) -> None:
        context = self._context
        context.restrictions.drained.links.update(event.drained_links)
        context.restrictions.drained.nodes.update(event.drained_nodes)
        for slice_ in event.slices:
            if slice_.expires_at is not None and slice_.expires_at <= context.wall_time:
                message = "its lifetime ended while no controller was running"
                context.effects += (
                    PersistSlice(slice_.id, None),
                    PublishEvent("expired", slice_.id, message, slice_.request.tenant),
                )
                continue
            if slice_.state == "scheduled":
                entry = self.table.add_entry(slice_, ResourceVector(), derive_stable_state(slice_))
            else:
                entry = self.table.add_entry(
                    slice_, slice_.compute_resources(), RESTORED if slice_.embedding else UNPLACED
                )
                self.ledger.restore_reservation(entry.resources)
                context.effects.append(RestoreRules(slice_))
            context.register_slice(slice_)
            self._scheduler.schedule_slice(entry)
            if slice_.request.availability < 1:
                self.overbooking.track_slice(entry)
        self.overbooking.forecaster.retain_slices(self.table.entries)
        self._recovery.start_grace_period(event.grace_period_s)

    def _set_wall_offset(self, offset_s: float) -> None:
        """Shift each slice's Unix times with the clock, so that its age and remaining lifetime stay the same.

        A slice with `start_at` follows the clock instead.
        """
        context, step_s = self._context, offset_s - self._context.wall_offset_s
        context.wall_offset_s = offset_s
        for entry in self.table.entries.values():
            slice_ = entry.slice
            created_at = slice_.created_at + (0.0 if slice_.request.start_at else step_s)
            self.table.set_slice(
                entry, slice_.replace(created_at=created_at, excluded_until=slice_.excluded_until + step_s)
            )
            if entry.state in STABLE_STATES:
                context.effects.append(PersistSlice(slice_.id, entry.slice))
                context.unregister_slice(slice_.id)
                context.register_slice(entry.slice)
        for entry in self.table.bookings:
            self._recovery.mark_dirty(entry)
