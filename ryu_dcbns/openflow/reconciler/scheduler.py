"""Audits the switches round-robin, at a bounded number of entries per second."""

from functools import partial

from ryu_dcbns.openflow.discovery.service import Discovery
from ryu_dcbns.openflow.pipeline.tables import TAG_SWITCHING_TABLE
from ryu_dcbns.openflow.protocol.entries import Entry, Meter, Rule
from ryu_dcbns.openflow.protocol.ownership import COOKIE
from ryu_dcbns.openflow.reconciler.audit import Audit
from ryu_dcbns.openflow.reconciler.switch import Switch

MIN_PASS_INTERVAL_S = 1.5
STEP_INTERVAL_S = 0.25
MAX_ENTRIES_PER_S = 6000
# Changes have priority: each change to a switch lowers the audit rate by this many entries, down to the minimum.
ENTRIES_PER_CHANGE, MIN_ENTRIES_PER_S = 40, 250
# The fixed cost of one audit, expressed in entries.
ENTRIES_PER_AUDIT = 50


class ReconciliationScheduler:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery = discovery
        self._timers = discovery.reconciler.timers
        self._queue: list[Switch] = []
        self._has_unaudited_switch = True
        self._pass_started_at = self._stepped_at = self._timers.now()
        self._change_count = 0
        self._run_step()

    def start_audit(self, switch: Switch) -> None:
        if switch.channel and switch.keys_changed_during_audit is None:
            Audit(
                switch,
                switch.channel,
                should_keep=self._should_keep_entry,
                on_done=partial(self._discovery.handle_audit_done, not switch.is_audited),
            )

    def _should_keep_entry(self, switch: Switch, stale_entry: Entry) -> bool:
        """While switches reconnect after a controller restart, the previous run's entries may still carry packets."""
        if not self._discovery.is_starting():
            return False
        if isinstance(stale_entry, Meter):
            return stale_entry.id in switch.meter_ids.ports
        if isinstance(stale_entry, Rule) and stale_entry.table != TAG_SWITCHING_TABLE:
            return stale_entry.cookie == COOKIE
        # After a crash during a move, an ingress rule that is not yet repaired still forwards into the new route.
        return self._has_unaudited_switch

    def _run_step(self) -> None:
        if not self._queue and self._timers.now() >= self._pass_started_at + MIN_PASS_INTERVAL_S:
            self._queue, self._pass_started_at = list(self._discovery.reconciler.switches.values()), self._timers.now()
            self._has_unaudited_switch = any(switch.desired_entries and not switch.is_audited for switch in self._queue)
        cost, batch, entries_per_s = 0, [], self._compute_audit_rate()
        while self._queue and cost < entries_per_s * STEP_INTERVAL_S:
            batch.append(self._queue.pop())
            cost += ENTRIES_PER_AUDIT + len(batch[-1].desired_entries)
        self._timers.schedule(max(STEP_INTERVAL_S, cost / entries_per_s), self._run_step)
        for switch in batch:
            if switch.channel and switch.is_audited and switch.is_responsive:
                self.start_audit(switch)

    def _compute_audit_rate(self) -> float:
        now, change_count = self._timers.now(), self._discovery.reconciler.change_count
        changes_per_s = (change_count - self._change_count) / max(now - self._stepped_at, STEP_INTERVAL_S)
        self._stepped_at, self._change_count = now, change_count
        return max(MAX_ENTRIES_PER_S - ENTRIES_PER_CHANGE * changes_per_s, MIN_ENTRIES_PER_S)
