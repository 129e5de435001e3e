"""Feeds events to `SliceManager` from one task, and runs its effects on eventlet."""

import logging
from collections.abc import Callable
from typing import NoReturn

import eventlet
from eventlet.event import Event as Future
from eventlet.queue import LightQueue
from eventlet.semaphore import Semaphore

from ryu_dcbns.controller.event_log import EventLog
from ryu_dcbns.controller.functions import FunctionManager
from ryu_dcbns.controller.store.base import Store
from ryu_dcbns.model.errors import DcbnsError
from ryu_dcbns.model.slice import Slice
from ryu_dcbns.openflow.dataplane import OpenFlowDataplane
from ryu_dcbns.slicing.effects import FindHost, PersistSlice, PublishEvent, Reply, RestoreRules, RunTransaction
from ryu_dcbns.slicing.events import (
    Command,
    CreateSlices,
    Event,
    NetworkChanged,
    SetDrained,
    SlicesLoaded,
    TimerExpired,
    TransactionCompleted,
    UpdateSlice,
)
from ryu_dcbns.slicing.manager import SliceManager

log = logging.getLogger(__name__)

# Sockets are served only between these, and diagnosing a rejection can take many milliseconds.
COMMANDS_BETWEEN_YIELDS = 8
_PLANNING_EVENTS = (CreateSlices, UpdateSlice, SetDrained, TimerExpired)


class EffectRunner:
    """A lock lets one event at a time into the manager, so a policy that blocks delays events but reorders none.

    Anybody may put an event on `queue`; `TimerExpired` also picks up a change of the network. While nothing is queued,
    a command and its transaction run in the caller's task, which saves creating one and four task switches.
    """

    def __init__(
        self,
        manager: SliceManager,
        queue: LightQueue,
        dataplane: OpenFlowDataplane,
        functions: FunctionManager,
        store: Store,
        event_log: EventLog,
        clock: Callable[[], float],
    ) -> None:
        self._manager, self._queue, self._clock = manager, queue, clock
        self._dataplane, self._store, self._event_log = dataplane, store, event_log
        self._functions = functions
        self._replies: dict[Command, Future] = {}
        self._restored_slices: list[Slice] = []
        # Whoever holds it keeps the queued events waiting.
        self.lock = Semaphore()
        eventlet.spawn_n(self._consume_events)

    def run_command(self, command: Command) -> Reply:
        """Wait for the reply to `command`, and raise its error if it has one."""
        future = self._replies[command] = Future()
        if transaction := self._submit_event(command):
            self._run_transaction(transaction)
        reply: Reply = future.wait()
        if reply.error:
            raise reply.error
        return reply

    def load_slices(self, event: SlicesLoaded) -> list[Slice]:
        """Hand the stored slices to the manager. Return those that it keeps, whose rules the caller must declare."""
        with self.lock:
            self.dispatch_event(event)
        slices, self._restored_slices = self._restored_slices, []
        return slices

    def dispatch_event(self, event: Event, *, is_inline: bool = False) -> RunTransaction | None:
        """Run the effects of `event`. If `is_inline`, return the transaction of a command for the caller to run."""
        own_transaction = None
        for effect in self._manager.handle_event(event, self._clock()):
            match effect:
                case RunTransaction() if is_inline and effect.command is event:
                    own_transaction = effect
                case RunTransaction():
                    eventlet.spawn_n(self._run_transaction, effect)
                case Reply():
                    self._replies.pop(effect.command).send(effect)
                case PublishEvent():
                    self._event_log.add_event(*effect)
                case PersistSlice():
                    self._store.defer_write({effect.slice_id: effect.slice})
                case RestoreRules():
                    self._restored_slices.append(effect.slice)
                case FindHost():
                    eventlet.spawn_n(self._dataplane.find_host, effect.ip)
        return own_transaction

    def _submit_event(self, event: Event) -> RunTransaction | None:
        if self._queue.empty() and not self.lock.locked():
            return self._process_event(event, is_inline=True)
        self._queue.put(event)
        return None

    def _consume_events(self) -> NoReturn:
        command_count = 0
        while True:
            command_count = 0 if self._queue.empty() else command_count
            self._process_event(event := self._queue.get(), is_inline=False)
            command_count += isinstance(event, _PLANNING_EVENTS)
            if isinstance(event, TimerExpired) or command_count >= COMMANDS_BETWEEN_YIELDS:
                command_count = 0
                eventlet.sleep(0)

    def _process_event(self, event: Event, *, is_inline: bool) -> RunTransaction | None:
        transaction = None
        with self.lock:
            if isinstance(event, _PLANNING_EVENTS):
                self._synchronize_snapshot()
            try:
                transaction = self.dispatch_event(event, is_inline=is_inline)
            except Exception:
                log.exception("Could not handle %s", type(event).__name__)
        # After a transaction, its completion checks the deadline.
        if not transaction and self._queue.empty() and self._manager.get_deadline() <= self._clock():
            self._queue.put(TimerExpired())
        return transaction

    def _synchronize_snapshot(self) -> None:
        try:
            if (snapshot := self._dataplane.get_snapshot()) is not self._manager.snapshot:
                self.dispatch_event(NetworkChanged(snapshot))
        except Exception:
            log.exception("Could not handle a change of the network")

    def _run_transaction(self, transaction: RunTransaction) -> None:
        """Install the new rules beside the old, store the slices, and then remove the rules of the losing version."""
        updates, error = transaction.updates, None
        try:
            results = self._install_and_store(transaction)
        except Exception as failure:
            results, error = [update.before for update in updates], failure
            self._store.roll_back_slices({update.slice_id: update.before for update in updates})
            if not isinstance(failure, DcbnsError):
                log.exception("Could not change slice %s", updates[0].slice_id)
        finalizations = []
        for (slice_id, before, after, install), result in zip(updates, results, strict=True):
            if (version := before or after) and (install or not (result and result.allocation)):
                finalizations.append((version.address, result))
            if version and version.spec.function_names:
                self._functions.finalize_functions(slice_id, result)
        try:
            tasks = [eventlet.spawn(self._dataplane.finalize_install, *each) for each in finalizations[1:]]
            for address, result in finalizations[:1]:
                self._dataplane.finalize_install(address, result)
            for task in tasks:
                task.wait()
        except Exception:
            log.exception("Could not remove the old rules of slice %s", updates[0].slice_id)
        self._submit_event(TransactionCompleted(transaction.transaction_id, () if error else results, error))

    def _install_and_store(self, transaction: RunTransaction) -> list[Slice | None]:
        _, updates, switch_topology, command = transaction
        _, before, after, install = updates[0]
        if len(updates) == 1 and before is None and after and install and not after.spec.function_names:
            installed = self._dataplane.install(after, switch_topology, self._store.write_ahead)
            self._store.confirm_insert(installed)
            return [installed]
        results = {}
        for update in updates:
            slice_id, _, after, install = update
            if after and after.spec.function_names:
                after = self._functions.start_functions(update, switch_topology)
            results[slice_id] = self._dataplane.install(after, switch_topology) if after and install else after
        (self._store.write_slices if command else self._store.defer_write)(results)
        return list(results.values())
