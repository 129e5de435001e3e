"""Reads a switch's entries and repairs their difference from the desired state.

The same audit programs a new switch and repairs one after a reconnect, a restart or an external change.
"""

import logging
from collections.abc import Callable, Iterable
from functools import partial

from ryu_dcbns.openflow.connection.channel import Channel
from ryu_dcbns.openflow.protocol import messages, replies
from ryu_dcbns.openflow.protocol.entries import Entry, Key, normalize_match
from ryu_dcbns.openflow.protocol.ownership import COOKIE, COOKIE_MASK, GROUP_IDS
from ryu_dcbns.openflow.reconciler.switch import Switch

log = logging.getLogger(__name__)


class Audit:
    """One reconciliation of one switch."""

    def __init__(
        self,
        switch: Switch,
        channel: Channel,
        *,
        should_keep: Callable[[Switch, Entry], bool],
        on_done: Callable[[Switch], None],
    ) -> None:
        self._switch, self._channel = switch, channel
        self._should_keep, self._on_done = should_keep, on_done
        self._reported_keys: set[Key] = set()
        self._differing_entries: dict[Key, Entry] = {}
        self._changed_keys: set[Key] = set()
        self._pending_reply_count = 0
        self._error: str | None = None
        switch.keys_changed_during_audit = self._changed_keys
        channel.send([messages.BARRIER_REQUEST])
        self._read_entries(self._repair_entries)

    def _read_entries(self, on_read: Callable[[], None]) -> None:
        self._reported_keys, self._differing_entries = set(), {}
        requests = [
            (messages.METER_CONFIGS_REQUEST, self._compare_meters),
            (messages.build_flow_stats_request(COOKIE, COOKIE_MASK), self._compare_rules),
        ]
        if self._switch.failover_group_count:
            requests.append((messages.GROUP_DESCRIPTIONS_REQUEST, self._compare_groups))
        self._pending_reply_count = len(requests)
        for request, on_part in requests:
            self._channel.send_request(request, on_part, partial(self._handle_reply, on_read))

    def _compare_meters(self, body: bytes) -> None:
        self._compare_entries(
            meter for meter in replies.parse_meter_configs(body) if self._switch.meter_ids.contains_meter(meter.id)
        )

    def _compare_groups(self, body: bytes) -> None:
        self._compare_entries(group for group in replies.parse_group_descriptions(body) if group.id in GROUP_IDS)

    def _compare_rules(self, body: bytes) -> None:
        desired_entries = self._switch.desired_entries
        self._compare_entries(
            rule if rule.key in desired_entries else rule._replace(match=normalize_match(rule.match))
            for rule, _, _ in replies.parse_flow_counters(body)
        )

    def _compare_entries(self, entries: Iterable[Entry]) -> None:
        switch = self._switch
        for entry in entries:
            key = entry.key
            self._reported_keys.add(key)
            # Before the first repair, desired entries can change without being sent.
            if not switch.is_synchronized or switch.desired_entries.get(key) != entry:
                self._differing_entries[key] = entry

    def _handle_reply(self, on_read: Callable[[], None], error: str | None) -> None:
        self._error = self._error or error
        self._pending_reply_count -= 1
        if self._pending_reply_count or self._switch.channel is not self._channel:
            return
        if self._error:
            self._finish_audit(self._error)
        else:
            on_read()

    def _repair_entries(self) -> None:
        switch, changed_keys = self._switch, self._changed_keys
        missing = [
            switch.desired_entries[key] for key in switch.desired_entries.keys() - self._reported_keys - changed_keys
        ]
        differing = {key: entry for key, entry in self._differing_entries.items() if key not in changed_keys}
        altered = [
            switch.desired_entries[key]
            for key, entry in differing.items()
            if not switch.reported_forms.is_equivalent(switch.desired_entries.get(key, entry), entry)
        ]
        switch.reported_forms.retain_forms(switch.desired_entries.get(key, entry) for key, entry in differing.items())
        stale_entries = {key: entry for key, entry in differing.items() if key not in switch.desired_entries}
        # A stale entry is deleted by the second audit that reports it. By then the hosts and links of a reconnected
        # switch have been rediscovered.
        entries_to_delete = [
            stale_entries.pop(key)
            for key in stale_entries.keys() & switch.stale_entries.keys()
            if not self._should_keep(switch, stale_entries[key])
        ]
        is_repair = switch.is_synchronized and bool(missing or altered)
        switch.stale_entries, switch.is_synchronized = stale_entries, True
        for entries, exists in ((missing, False), (altered, True)):
            switch.stage_writes((entry.key, entry, exists) for entry in entries)
        switch.stage_removal(entries_to_delete)
        switch.flush(partial(self._verify_repair, len(missing), altered) if is_repair else self._finish_audit)

    def _verify_repair(self, missing_count: int, altered: list[Entry], error: str | None) -> None:
        if error or not altered:
            self._log_repair(missing_count, len(altered))
            self._finish_audit(error)
        else:
            self._read_entries(partial(self._record_reported_forms, missing_count, altered, self._differing_entries))

    def _record_reported_forms(self, missing_count: int, rewritten: list[Entry], previous: dict[Key, Entry]) -> None:
        """The switch normalizes an entry if it still differs directly after it was rewritten."""
        switch, altered_count = self._switch, len(rewritten)
        for entry in rewritten:
            if entry.key not in self._changed_keys and (reported := self._differing_entries.get(entry.key)):
                if not switch.reported_forms:
                    log.info("Switch %s normalizes entries: %s is reported as %s", switch.name, entry, reported)
                switch.reported_forms.add_form(entry, reported)
                altered_count -= reported == previous[entry.key]
        self._log_repair(missing_count, altered_count)
        self._finish_audit(None)

    def _log_repair(self, missing_count: int, altered_count: int) -> None:
        if missing_count or altered_count:
            log.warning(
                "Switch %s: restoring %d missing and %d altered entries",
                self._switch.name,
                missing_count,
                altered_count,
            )

    def _finish_audit(self, error: str | None) -> None:
        switch = self._switch
        if switch.channel is self._channel:
            switch.keys_changed_during_audit, switch.audit_error, switch.is_audited = None, error, True
            self._on_done(switch)
