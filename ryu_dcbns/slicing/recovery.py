"""Finds the slices that a change of the network affects, and decides what each needs."""

import math

from ryu_dcbns.model.ledger import Residual
from ryu_dcbns.model.resources import ResourceVector, compute_increment
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.faults import Fault, find_failover, find_fault
from ryu_dcbns.slicing.hosts import refresh_hosts
from ryu_dcbns.slicing.move_runner import Move, MoveKind, MoveRunner
from ryu_dcbns.slicing.moves import MoveQueue
from ryu_dcbns.slicing.planner import Planner
from ryu_dcbns.slicing.states import RESTORED, STABLE_STATES, UNREACHABLE, derive_stable_state
from ryu_dcbns.slicing.table import SliceEntry
from ryu_dcbns.slicing.transactions import TransactionManager

# About ten times the time of one check, so that rechecking restored slices takes a tenth of the driver's.
RESTORED_CHECK_INTERVAL_PER_SLICE_S = 2e-4


class FailureRecovery:
    def __init__(
        self, context: Context, planner: Planner, transactions: TransactionManager, runner: MoveRunner, moves: MoveQueue
    ) -> None:
        self._context, self._planner, self._transactions = context, planner, transactions
        self._runner, self._moves = runner, moves
        self._excess: tuple[Residual, ResourceVector] | None = None
        self._dirty_entries: set[SliceEntry] = set()
        self._grace_ends_at = self._earliest_restored_check_at = -math.inf
        self._restored_check_at = math.inf

    @property
    def is_in_grace_period(self) -> bool:
        return self._context.now < self._grace_ends_at

    def get_deadline(self) -> float:
        return -math.inf if self._dirty_entries else self._restored_check_at

    def start_grace_period(self, duration_s: float) -> None:
        """Until it ends, only a confirmed failure moves a restored slice."""
        self._grace_ends_at = self._restored_check_at = self._context.now + duration_s

    def mark_dirty(self, entry: SliceEntry) -> None:
        self._dirty_entries.add(entry)

    def handle_network_change(self, old: NetworkSnapshot, new: NetworkSnapshot) -> None:
        table, before, after = self._context.table, old.switch_topology, new.switch_topology
        excesses = [self._find_excess()]
        if table.bookings and (before.topology is not after.topology or old.host_link_mbps != new.host_link_mbps):
            excesses.append(self._context.calendar.get_window_residual(-math.inf, math.inf).find_oversubscribed())
        excess = compute_increment(excesses)
        ports = {*excess.host_send_mbps, *excess.host_receive_mbps, *(after.failed_ports - before.failed_ports)}
        ports.update(host.switch_port for name, host in old.hosts.items() if not host.is_same_host(new.hosts.get(name)))
        nodes, links = set(excess.cpu), {*excess.forward_mbps, *excess.reverse_mbps}
        if before is not after:
            nodes |= before.topology.node_index.keys() - after.topology.node_index.keys()
            links |= before.topology.link_index.keys() - after.topology.link_index.keys()
            links.update(link for link, _ in before.link_ports.items() - after.link_ports.items())
        if nodes or links or ports:
            self._dirty_entries.update(
                entry
                for entry in table.entries.values()
                if entry.state is not RESTORED
                and (embedding := entry.slice.embedding)
                and (
                    embedding.uses_any(nodes, links)
                    or any(host.switch_port in ports for host in entry.slice.hosts.values())
                )
            )
        self._dirty_entries |= table.by_state[UNREACHABLE]
        if table.by_state[RESTORED]:
            self._restored_check_at = min(self._restored_check_at, self._earliest_restored_check_at)

    def check_dirty_slices(self) -> None:
        """A slice with a transaction in flight is left out; the manager marks it again when that completes."""
        context = self._context
        if self._restored_check_at <= context.now:
            restored = context.table.by_state[RESTORED]
            self._dirty_entries |= restored if self.is_in_grace_period else restored | context.table.bookings
            self._earliest_restored_check_at = context.now + RESTORED_CHECK_INTERVAL_PER_SLICE_S * len(restored)
            self._restored_check_at = self._grace_ends_at if self.is_in_grace_period else math.inf
        if not self._dirty_entries:
            return
        excess = self._find_excess()
        for entry in sorted(self._dirty_entries, key=lambda entry: entry.rank):
            self._dirty_entries.remove(entry)
            if entry.state not in STABLE_STATES or not entry.slice.embedding:
                continue
            if entry.slice.state != "scheduled":
                self._check_slice(entry, excess)
            elif not self.is_in_grace_period:
                self._check_booking(entry)

    def _find_excess(self) -> ResourceVector:
        residual = self._context.ledger.get_residual()
        if self._excess is None or self._excess[0] is not residual:
            self._excess = residual, residual.find_oversubscribed()
        return self._excess[1]

    def _check_booking(self, entry: SliceEntry) -> None:
        """The calendar is consulted in the move, so that many bookings do not delay the running slices' moves."""
        fault = find_fault(entry.slice, self._context.snapshot)
        self._moves.enqueue_move(Move(MoveKind.REBOOKING, entry, entry.slice, "", fault))
        if entry not in self._runner.stranded:
            self._moves.enqueue_drain(entry)

    def _check_slice(self, entry: SliceEntry, excess: ResourceVector) -> None:
        context, slice_ = self._context, entry.slice
        assert slice_.embedding
        if fault := find_fault(slice_, context.snapshot, excess):
            if not (entry.state is RESTORED and self.is_in_grace_period) or (
                fault.is_confirmed and not fault.is_shortfall
            ):
                self._handle_fault(entry, fault)
        elif entry.state in (RESTORED, UNREACHABLE):
            if slice_.state == "degraded":
                slice_ = self._planner.apply_embedding(slice_, slice_.embedding).slice.replace(
                    allocation=slice_.allocation
                )
                context.publish_event("recovered", slice_.id, "its route is available again")
            self._transactions.set_status(entry, slice_, derive_stable_state(slice_))
            self._moves.enqueue_drain(entry)
            if slice_.lacks_backup:
                self._moves.request_retry()

    def _handle_fault(self, entry: SliceEntry, fault: Fault) -> None:
        slice_ = entry.slice
        failover = find_failover(slice_, self._context.snapshot)
        if failover and not failover.find_exceeded_bound(slice_.spec, self._context.ledger.topology):
            plan = self._planner.apply_embedding(slice_.replace(moves=slice_.moves + 1), failover)
            self._runner.begin_move(entry, plan, fault.reason)
        elif fault.is_confirmed or (slice_.state == "active" and refresh_hosts(slice_, self._context.snapshot)):
            self._moves.enqueue_failure(entry, fault)
        elif entry.state is not UNREACHABLE:
            self._runner.mark_unreachable(entry, slice_, fault.reason)
            self._moves.request_retry(is_urgent=True)
