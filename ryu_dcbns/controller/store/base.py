"""The store's logic: group commit, deferred writes and the SQL that SQLite and PostgreSQL share."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from eventlet.event import Event
from pydantic import ValidationError

from ryu_dcbns.controller.store.schema import decode_slice, encode_slice
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.slice import Slice

log = logging.getLogger(__name__)

TABLE_COLUMNS = {
    "slices": "id, body",
    "learning": "policy, arrays",
    "drains": "kind, id",
    "events": "number, at, kind, subject, message, tenant, actor",
}
UPSERT_SLICE = "INSERT INTO slices VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET body = excluded.body"

type Row = tuple[Any, ...]
# Each statement is executed once for each of its rows of parameters.
type Statements = Sequence[tuple[str, Sequence[Row]]]
type Tables = Mapping[str, Sequence[Row]]
# By slice id. `None` deletes, and a string is a slice that is already encoded.
type Changes = Mapping[str, Slice | str | None]


def build_insert_sql(table: str) -> str:
    """The statement ignores an existing key, so that it can be repeated after a commit with an unknown outcome."""
    return f"INSERT INTO {table} VALUES (?{', ?' * TABLE_COLUMNS[table].count(',')}) ON CONFLICT DO NOTHING"


class Store(ABC):
    """A write returns once it is durable. `commit_delay` is called before each group commit, to let more writes join.

    A backend may yield to other tasks during a query or a commit, but runs them in the order of their calls.
    """

    def __init__(self, name: str, commit_delay: Callable[[], None]) -> None:
        self.name, self._commit_delay = name, commit_delay
        self._queued: dict[str, Slice | str | None] = {}
        self._deferred: dict[str, Slice | str | None] = {}
        self._group_commit: Event | None = None
        self._is_failing = False

    @abstractmethod
    def run_query(self, sql: str, parameters: Row = ()) -> list[Any]:
        """Return the rows of `sql`, in which `?` is a parameter."""

    @abstractmethod
    def commit_statements(self, statements: Statements, *, is_synced: bool = True) -> None:
        """Run `statements` in one transaction. Unless `is_synced`, a power loss may undo it."""

    @abstractmethod
    def read_consistently(self) -> AbstractContextManager[object]:
        """Within the block, every query reads the same committed state."""

    @abstractmethod
    def close(self) -> None: ...

    def find_problem(self) -> str | None:
        """If the last write failed, try another, and return its error."""
        return self._flush({}) if self._is_failing else None

    def load_slices(self) -> list[Slice]:
        """Return the slices, oldest first."""
        slices = [self.decode_row(*row) for row in self.run_query("SELECT id, body FROM slices")]
        return sorted(slices, key=lambda slice_: slice_.created_at)

    def decode_row(self, slice_id: str, body: str) -> Slice:
        try:
            return decode_slice(body)
        except ValidationError as error:
            raise self._build_corruption_error(f"slice {slice_id!r}: {error.errors()[0]['msg']}") from None

    def write_slices(self, changes: Changes) -> None:
        """Write `changes` atomically. Concurrent callers share one transaction and one fsync (group commit)."""
        self._queued.update(changes)
        if self._group_commit:
            error_message = self._group_commit.wait()
        else:
            commit = self._group_commit = Event()
            self._commit_delay()
            queued, self._queued, self._group_commit = self._queued, {}, None
            error_message = self._flush(queued)
            commit.send(error_message)
        if error_message:
            raise UnavailableError(error_message)

    def write_ahead(self, slice_: Slice) -> None:  # noqa: B027
        """A backend may start to store a new slice while its rules are being installed."""

    def confirm_insert(self, slice_: Slice) -> None:
        """Make a new slice permanent."""
        self.write_slices({slice_.id: slice_})

    @abstractmethod
    def roll_back_slices(self, previous: Changes) -> None:
        """Undo what a failed transaction may have stored. `previous` has the versions before it."""

    def defer_write(self, changes: Changes) -> None:
        """Queue `changes` that have already taken effect. Every later flush includes them until one succeeds."""
        self._deferred.update(changes)

    def flush_deferred_writes(self) -> None:
        if self._deferred:
            self._flush({})

    def load_learning(self, policy: str) -> bytes | None:
        rows = self.run_query("SELECT arrays FROM learning WHERE policy = ?", (policy,))
        return rows[0][0] if rows else None

    def write_learning(self, policy: str, arrays: bytes) -> None:
        sql = "INSERT INTO learning VALUES (?, ?) ON CONFLICT (policy) DO UPDATE SET arrays = excluded.arrays"
        self.commit_statements([(sql, [(policy, arrays)])])

    def load_drains(self, kind: str) -> frozenset[str]:
        """Return the ids of the drained elements of `kind`, which is `link` or `node`."""
        return frozenset(row[0] for row in self.run_query("SELECT id FROM drains WHERE kind = ?", (kind,)))

    def write_drain(self, kind: str, element_id: str, *, is_drained: bool) -> None:
        sql = build_insert_sql("drains") if is_drained else "DELETE FROM drains WHERE kind = ? AND id = ?"
        self.commit_statements([(sql, [(kind, element_id)])])

    def export_tables(self) -> Tables:
        with self.read_consistently():
            return {table: self.run_query(f"SELECT {names} FROM {table}") for table, names in TABLE_COLUMNS.items()}

    def replace_tables(self, tables: Tables) -> None:
        deletions = [(f"DELETE FROM {table}", [()]) for table in TABLE_COLUMNS]
        self.commit_statements([*deletions, *((build_insert_sql(table), rows) for table, rows in tables.items())])

    def _flush(self, queued: Changes) -> str | None:
        """Commit `queued` with the deferred writes. Return the error message, if any."""
        deferred, self._deferred = self._deferred, {}
        try:
            self.commit_statements(_build_statements((deferred | dict(queued) if deferred else queued).items()))
        except UnavailableError as error:
            self._deferred = deferred | self._deferred
            if not self._is_failing:
                log.error("%s", error)
            self._is_failing = True
            return str(error)
        self._is_failing = False
        return None

    def _build_corruption_error(self, cause: str) -> UnavailableError:
        return UnavailableError(f"the store {self.name} is damaged ({cause}). It was not modified: restore a backup.")


def _build_statements(changes: Iterable[tuple[str, Slice | str | None]]) -> Statements:
    rows, deleted_ids = [], []
    for slice_id, value in changes:
        if value is None:
            deleted_ids.append((slice_id,))
        else:
            rows.append((slice_id, value if isinstance(value, str) else encode_slice(value)))
    return [(UPSERT_SLICE, rows), ("DELETE FROM slices WHERE id = ?", deleted_ids)]
