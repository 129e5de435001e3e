"""Events: the recent ones in memory for the event stream, and all of them in the store until they expire."""

import itertools
import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Annotated

import eventlet.event
from pydantic import Field

from ryu_dcbns.controller.store.base import TABLE_COLUMNS, Store, build_insert_sql
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.schema import Name, Schema
from ryu_dcbns.model.tenant import CONTROLLER, OPERATOR

log = logging.getLogger(__name__)
HIDDEN_TENANT = "another tenant"
EVENT_CAPACITY = 2000
MAX_STORED_EVENTS = 1_000_000
# While the store fails, older events than these are not stored.
MAX_UNWRITTEN_EVENTS = 100_000
# A statement blocks the controller, so each handles a bounded number of rows.
ROWS_PER_STATEMENT = 2000
PRUNE_INTERVAL_S = 60.0
# In a burst, at least this many events arrive between two polls. They then wait for later ones to share their commit.
MIN_BURST_EVENT_COUNT, MAX_WRITE_DELAY_S = 6, 0.25
# Every tenant sees these. Any other event without a tenant is the operator's alone.
NETWORK_EVENT_KINDS = ("link_up", "link_down", "switch_up", "switch_down", "drained", "undrained")
# The client that caused these has its reply, and a log line for each would slow a burst of requests.
_DEBUG_KINDS = {"created", "refused", "resized", "deleted", "expired", "link_up", "switch_up"}
_INSERT_SQL = build_insert_sql("events")
_convert_to_row = attrgetter(*TABLE_COLUMNS["events"].split(", "))


@dataclass(slots=True)
class Event:
    """`tenant` owns the slice in `subject`. `actor` asked for the change: a tenant, `operator` or `controller`."""

    number: int
    at: float
    kind: str
    subject: str
    message: str
    tenant: str | None
    actor: str

    def get_tenant_view(self, tenant: str) -> Event | None:
        """Return what `tenant` sees of this event. It does not learn which other tenant caused it."""
        if self.tenant != tenant and self.kind not in NETWORK_EVENT_KINDS:
            return None
        return self if self.actor in (tenant, OPERATOR, CONTROLLER) else replace(self, actor=HIDDEN_TENANT)


def filter_events(events: list[Event], tenant: str) -> list[Event]:
    return [view for event in events if (view := event.get_tenant_view(tenant))]


class EventQuery(Schema):
    subject: Name | None = Field(None, description="The id of a slice, which may be deleted, or of a link or node")
    kind: Name | None = None
    since: float | None = Field(None, description="The earliest Unix time")
    before: Annotated[int, Field(ge=0, lt=2**63)] | None = Field(None, description="Only lower event numbers")
    limit: Annotated[int, Field(ge=1, le=1000)] = Field(100, description="The newest this many are returned")


class EventLog:
    """A reader of the recent events that falls behind misses some, and blocks nobody.

    Numbers are consecutive within a process, and start from the Unix time in microseconds, so that none is reused even
    if a crash loses the last events.
    """

    def __init__(self, wall_clock: Callable[[], float], store: Store, retention_days: float) -> None:
        self._wall_clock, self._store, self.retention_days = wall_clock, store, retention_days
        self._events: deque[Event] = deque(maxlen=EVENT_CAPACITY)
        self._unwritten_events: list[Event] = []
        self._event_added: eventlet.event.Event | None = None
        self._stored_count: int | None = None
        self._prune_at = 0.0
        self._polled_number = 0
        self.counts: Counter[str] = Counter()
        self.counts_by_tenant: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.last_number = 0

    def load_events(self) -> None:
        """Continue from the stored events. This precedes `add_event`."""
        self._events.extend(self._select_events({}, EVENT_CAPACITY))
        self.last_number = max(int(self._wall_clock() * 1e6), self._events[-1].number if self._events else 0)
        self._polled_number = self.last_number

    def add_event(
        self, kind: str, subject: str, message: str, tenant: str | None = None, actor: str | None = None
    ) -> None:
        self.last_number += 1
        self.counts[kind] += 1
        if tenant:
            self.counts_by_tenant[tenant][kind] += 1
        event = Event(self.last_number, self._wall_clock(), kind, subject, message, tenant, actor or CONTROLLER)
        self._events.append(event)
        self._unwritten_events.append(event)
        if kind not in _DEBUG_KINDS:
            log.info("%s %s: %s", subject, kind, message)
        elif log.isEnabledFor(logging.DEBUG):
            log.debug("%s %s: %s", subject, kind, message)
        if event_added := self._event_added:
            self._event_added = None
            event_added.send()

    def flush_due_events(self) -> None:
        """Call many times a second. Store the new events, unless a burst continues and they have not waited long."""
        new_count, self._polled_number = self.last_number - self._polled_number, self.last_number
        if self._unwritten_events:
            age_s = self._wall_clock() - self._unwritten_events[0].at
            if new_count < MIN_BURST_EVENT_COUNT or not 0 <= age_s < MAX_WRITE_DELAY_S:
                self.flush_events()

    def flush_events(self) -> None:
        """Store the new events, without an fsync. If the store fails, they are kept for the next call."""
        while events := self._unwritten_events[:ROWS_PER_STATEMENT]:
            try:
                self._store.commit_statements([(_INSERT_SQL, list(map(_convert_to_row, events)))], is_synced=False)
            except UnavailableError:
                del self._unwritten_events[:-MAX_UNWRITTEN_EVENTS]
                return
            # A concurrent call may have stored and removed the same events.
            if self._unwritten_events[:1] == events[:1]:
                del self._unwritten_events[: len(events)]
                self._stored_count = None if self._stored_count is None else self._stored_count + len(events)

    def prune_events(self, now: float) -> None:
        """Delete the oldest events that are past the retention or beyond `MAX_STORED_EVENTS`, if that is due."""
        if now < self._prune_at:
            return
        self._prune_at = now + PRUNE_INTERVAL_S
        if self._stored_count is None:
            self._stored_count = self._store.run_query("SELECT count(*) FROM events")[0][0]
        excess_count, cutoff = self._stored_count - MAX_STORED_EVENTS, self._compute_cutoff()
        oldest = self._store.run_query("SELECT number, at FROM events ORDER BY number LIMIT ?", (ROWS_PER_STATEMENT,))
        if numbers := [(number,) for index, (number, at) in enumerate(oldest) if index < excess_count or at < cutoff]:
            self._store.commit_statements([("DELETE FROM events WHERE number = ?", numbers)], is_synced=False)
            self._stored_count -= len(numbers)
            self._prune_at = now if len(numbers) == ROWS_PER_STATEMENT else self._prune_at

    def get_events_after(self, number: int, timeout_s: float = 0) -> list[Event]:
        """Return recent events. Wait up to `timeout_s` if there is none yet."""
        if timeout_s and not (self._events and self._events[-1].number > number):
            self._event_added = self._event_added or eventlet.event.Event()
            self._event_added.wait(timeout_s)
        return list(itertools.takewhile(lambda event: event.number > number, reversed(self._events)))[::-1]

    def find_events(self, query: EventQuery, tenant: str | None = None) -> list[Event]:
        """Return the newest stored events that match, oldest first. With `tenant`, return only those that it sees."""
        self.flush_events()
        conditions = {
            "subject = ?": query.subject,
            "kind = ?": query.kind,
            "number < ?": query.before,
            "at >= ?": max(query.since or 0.0, self._compute_cutoff()),
            f"(tenant = ? OR kind IN {NETWORK_EVENT_KINDS})": tenant,
        }
        events = self._select_events(
            {sql: value for sql, value in conditions.items() if value is not None}, query.limit
        )
        return filter_events(events, tenant) if tenant else events

    def _select_events(self, conditions: dict[str, object], limit: int) -> list[Event]:
        where = " AND ".join(conditions) or "TRUE"
        sql = f"SELECT {TABLE_COLUMNS['events']} FROM events WHERE {where} ORDER BY number DESC LIMIT ?"
        return [Event(*row) for row in reversed(self._store.run_query(sql, (*conditions.values(), limit)))]

    def _compute_cutoff(self) -> float:
        return self._wall_clock() - self.retention_days * 86_400
