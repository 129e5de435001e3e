"""Makes each change to slices true in the ledger, on the switches and in the store, or nowhere."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ryu_dcbns.model.resources import ResourceVector, compute_increment
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.model.tenant import HIDDEN_SLICE
from ryu_dcbns.model.view import NetworkSnapshot
from ryu_dcbns.slicing.classifiers import describe_other_slice
from ryu_dcbns.slicing.context import Context
from ryu_dcbns.slicing.effects import PersistSlice, Plan, PublishEvent, Reply, RunTransaction, SliceUpdate
from ryu_dcbns.slicing.events import Command, TransactionCompleted, UpdateSlice
from ryu_dcbns.slicing.states import (
    INSTALLING,
    REMOVED,
    REMOVING,
    RESTORED,
    UPDATING,
    SliceState,
    derive_stable_state,
)
from ryu_dcbns.slicing.table import SliceEntry

_NO_RESOURCES = ResourceVector()


class Change(NamedTuple):
    """One slice's part in a transaction. Without a `plan`, the slice is removed."""

    slice_id: str
    plan: Plan | None
    install: bool = False
    # Published on commit.
    event: PublishEvent | None = None


@dataclass(slots=True)
class Transaction:
    changes: list[Change]
    snapshot: NetworkSnapshot
    # Without a command, it is the manager's own: a move or an expiry.
    command: Command | None
    reply_plans: Sequence[Plan]
    # What the ledger holds for it, on top of its slices' committed versions.
    increment: ResourceVector
    entries: list[SliceEntry] = field(default_factory=list)
    previous_states: list[SliceState] = field(default_factory=list)


class TransactionManager:
    """While a transaction is in flight, both the old and the new versions fit, so that either can be the outcome."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._in_flight: dict[int, Transaction] = {}
        self._ids = itertools.count()

    @property
    def has_in_flight(self) -> bool:
        return bool(self._in_flight)

    def begin_transaction(
        self, changes: list[Change], command: Command | None = None, reply_plans: Sequence[Plan] = ()
    ) -> None:
        """Reserve what `changes` need, and have the driver apply them with the preemptions that their plans list."""
        context, table = self._context, self._context.table
        slice_id, plan, _, _ = changes[0]
        if len(changes) == 1 and plan and not plan.victim_ids and slice_id not in table.entries:
            increment = _get_reserved(plan)
        else:
            changes = [*changes, *self._build_preemptions(changes)]
            added = [_get_reserved(change.plan) for change in changes if change.plan]
            removed = [table.entries[each.slice_id].resources for each in changes if each.slice_id in table.entries]
            increment = compute_increment(added, removed) if added else _NO_RESOURCES
        context.ledger.commit_reservation(increment)
        transaction, updates = Transaction(changes, context.snapshot, command, reply_plans, increment), []
        for slice_id, plan, install, _ in changes:
            entry = table.entries.get(slice_id)
            install = install and plan is not None and plan.slice.state != "scheduled"
            updates.append(SliceUpdate(slice_id, entry.slice if entry else None, plan and plan.slice, install))
            transaction.previous_states.append(entry.state if entry else INSTALLING)
            if entry:
                table.set_state(entry, UPDATING if plan else REMOVING, plan)
                if plan and plan.slice.spec is not entry.slice.spec:
                    context.register_slice(plan.slice)
            else:
                assert plan
                entry = table.add_entry(plan.slice, _NO_RESOURCES, INSTALLING, plan)
                context.register_slice(plan.slice)
            transaction.entries.append(entry)
        transaction_id = next(self._ids)
        self._in_flight[transaction_id] = transaction
        context.effects.append(RunTransaction(transaction_id, updates, context.snapshot.switch_topology, command))

    def complete_transaction(self, event: TransactionCompleted) -> Transaction:
        transaction = self._in_flight.pop(event.transaction_id)
        if event.error:
            self._abort(transaction, event.error)
        else:
            self._commit(transaction, event.results)
        if isinstance(transaction.command, UpdateSlice):
            self._context.unregister_slice(transaction.command.slice_id)
            self._context.register_slice(transaction.entries[0].slice)
        return transaction

    def set_status(self, entry: SliceEntry, slice_: Slice, state: SliceState) -> None:
        """Apply a change that needs nothing of the switches and cannot fail."""
        self._context.table.set_state(entry, state)
        if slice_.embedding is not entry.slice.embedding:
            self._set_resources(entry, slice_.compute_resources())
        if slice_ is not entry.slice:
            self._context.table.set_slice(entry, slice_)
            self._context.effects.append(PersistSlice(slice_.id, slice_))

    def _build_preemptions(self, changes: list[Change]) -> list[Change]:
        preemptions = []
        for _, plan, _, cause in changes:
            for victim_id in plan.victim_ids if plan else ():
                assert plan
                victim = self._context.table.entries[victim_id].slice
                preemptor, actor = describe_other_slice(plan.slice, victim), cause and cause.actor
                if preemptor == HIDDEN_SLICE:
                    reason, actor = f"preempted by {preemptor}", None
                else:
                    reason = f"preempted by {preemptor}, of priority {plan.slice.request.priority}"
                event = PublishEvent("preempted", victim_id, reason, victim.request.tenant, actor)
                victim = victim.release_embedding(reason)
                preemptions.append(Change(victim_id, Plan(victim, _NO_RESOURCES), event=event))
        return preemptions

    def _commit(self, transaction: Transaction, results: Sequence[Slice | None]) -> None:
        context, table = self._context, self._context.table
        # The increment of one new slice is exactly its reservation.
        keeps_increment = transaction.previous_states == [INSTALLING]
        if not keeps_increment:
            context.ledger.release_reservation(transaction.increment)
        steps = zip(transaction.changes, transaction.entries, transaction.previous_states, results, strict=True)
        for (_, plan, install, event), entry, previous_state, result in steps:
            if keeps_increment:
                entry.resources = transaction.increment
            else:
                self._set_resources(entry, _get_reserved(plan) if plan else _NO_RESOURCES)
            if plan and result:
                entry.decision = plan.decision or entry.decision
                if result.created_at != entry.slice.created_at:
                    # The wall clock stepped during the transaction.
                    result = result.replace(created_at=entry.slice.created_at)
                    context.effects.append(PersistSlice(result.id, result))
                table.set_slice(entry, result)
                is_still_restored = previous_state is RESTORED and result.embedding and not install
                table.set_state(entry, RESTORED if is_still_restored else derive_stable_state(result))
            else:
                self._remove_entry(entry)
            if event:
                context.effects.append(event)
        if transaction.command:
            plans = [
                Plan(table.entries[plan.slice.id].slice, *plan[1:]) if plan.slice.id in table.entries else plan
                for plan in transaction.reply_plans
            ]
            context.effects.append(Reply(transaction.command, plans))

    def _abort(self, transaction: Transaction, error: Exception) -> None:
        context = self._context
        context.ledger.release_reservation(transaction.increment)
        for entry, previous_state in zip(transaction.entries, transaction.previous_states, strict=True):
            if previous_state is INSTALLING:
                self._remove_entry(entry)
            else:
                context.table.set_state(
                    entry, RESTORED if previous_state is RESTORED else derive_stable_state(entry.slice)
                )
        if transaction.command:
            context.effects.append(Reply(transaction.command, error=error))
            return
        entry = transaction.entries[0]
        context.publish_event("move_failed", entry.slice.id, str(error))
        if entry.slice.state != "active":
            action = "moved" if entry.slice.state == "degraded" else "started"
            context.table.set_slice(entry, entry.slice.replace(reason=f"it could not be {action}: {error}"))
            context.effects.append(PersistSlice(entry.slice.id, entry.slice))

    def _remove_entry(self, entry: SliceEntry) -> None:
        self._context.table.set_state(entry, REMOVED)
        self._context.unregister_slice(entry.slice.id)

    def _set_resources(self, entry: SliceEntry, resources: ResourceVector) -> None:
        if resources is not entry.resources:
            self._context.ledger.release_reservation(entry.resources)
            self._context.ledger.restore_reservation(resources)
            entry.resources = resources


def _get_reserved(plan: Plan) -> ResourceVector:
    """The ledger holds nothing for a booking; the calendar does."""
    return _NO_RESOURCES if plan.slice.state == "scheduled" else plan.resources
