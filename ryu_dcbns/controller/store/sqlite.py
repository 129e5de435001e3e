"""The SQLite backend: a file in the state directory, which one controller locks."""

import fcntl
import json
import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import eventlet

from ryu_dcbns.controller.store.base import UPSERT_SLICE, Changes, Row, Statements, Store
from ryu_dcbns.controller.store.integrity import (
    APPLICATION_ID,
    FORMAT_VERSION,
    STORE_FILENAME,
    build_corruption_error,
    create_durably,
    get_companion_path,
    open_verified,
    query_value,
    translate_errors,
)
from ryu_dcbns.controller.store.migrations import MIGRATIONS
from ryu_dcbns.controller.store.schema import decode_slice, encode_slice
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.slice import Slice

log = logging.getLogger(__name__)

# By the format that introduced them.
_SCHEMA_STATEMENTS = {
    1: [
        "CREATE TABLE slices (id TEXT PRIMARY KEY, body TEXT NOT NULL)",
        "CREATE TABLE learning (policy TEXT PRIMARY KEY, arrays BLOB NOT NULL)",
        f"PRAGMA application_id = {APPLICATION_ID}",
    ],
    2: ["CREATE TABLE commits AS SELECT 0 AS count"],
    3: [
        "CREATE TABLE drains (kind TEXT, id TEXT, PRIMARY KEY (kind, id))",
        "CREATE TABLE events (number INTEGER PRIMARY KEY, at REAL NOT NULL, kind TEXT NOT NULL, "
        "subject TEXT NOT NULL, message TEXT NOT NULL, tenant TEXT, actor TEXT NOT NULL)",
        "CREATE INDEX events_by_subject ON events (subject)",
    ],
}
_COUNTER_FORMAT = b"%020d\n"
# A slice that was written ahead has the kernel's boot id at that time under the key `unconfirmed_in` (Linux only).
BOOT_ID_FILE = Path("/proc/sys/kernel/random/boot_id")


class SqliteStore(Store):
    """No query or commit yields to another task."""

    def __init__(self, directory: Path, commit_delay: Callable[[], None] = eventlet.sleep) -> None:
        self.path = directory / STORE_FILENAME
        super().__init__(str(self.path), commit_delay)
        self._counter_path = get_companion_path(self.path, "commits")
        self._counter_file: FileIO | None = None
        # The records of the slices that were written ahead, without the key `unconfirmed_in`.
        self._unconfirmed_bodies: dict[str, str] = {}
        self._boot_id = BOOT_ID_FILE.read_text().strip() if BOOT_ID_FILE.exists() else None
        with translate_errors("open", self.path):
            directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock = (directory / "lock").open("w")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._lock.close()
                raise UnavailableError(
                    f"another controller is using {directory}; give this one its own DCBNS_STATE_DIR"
                ) from None
            with ExitStack() as on_error:
                on_error.callback(self._lock.close)
                if not self.path.exists():
                    self._create_database()
                self._db = on_error.enter_context(closing(open_verified(self.path)))
                self._db.execute("PRAGMA synchronous = FULL")
                if (version := query_value(self._db, "PRAGMA user_version")) < FORMAT_VERSION:
                    self._migrate(version)
                self._commit_count: int = query_value(self._db, "SELECT count FROM commits")
                on_error.pop_all()

    def run_query(self, sql: str, parameters: Row = ()) -> list[Any]:
        with translate_errors("read", self.path):
            return self._db.execute(sql, parameters).fetchall()

    def commit_statements(self, statements: Statements, *, is_synced: bool = True) -> None:
        """After a synced commit, record its number in the counter file."""
        database = self._db
        with translate_errors("write", self.path):
            if not is_synced:
                database.execute("PRAGMA synchronous = NORMAL")
            try:
                with database:
                    for sql, rows in statements:
                        if rows:
                            database.executemany(sql, rows)
                    if is_synced:
                        database.execute("UPDATE commits SET count = ?", (self._commit_count + 1,))
            finally:
                if not is_synced:
                    database.execute("PRAGMA synchronous = FULL")
        self._commit_count += is_synced
        if is_synced and self._counter_file:
            # The commit has succeeded, and a counter that lags is valid.
            with suppress(OSError):
                os.pwrite(self._counter_file.fileno(), _COUNTER_FORMAT % self._commit_count, 0)

    @contextmanager
    def read_consistently(self) -> Iterator[None]:
        """The directory's lock excludes other writers."""
        yield

    def load_slices(self) -> list[Slice]:
        """Once the slices have all decoded, switch the store to WAL mode."""
        boot_id_by_slice = dict(
            self.run_query(
                "SELECT id, json_extract(body, '$.unconfirmed_in') FROM slices "
                "WHERE instr(body, '\"unconfirmed_in\":') AND json_valid(body)"
            )
        )
        slices = []
        for slice_ in super().load_slices():
            boot_id = boot_id_by_slice.get(slice_.id)
            # After a reboot the unsynced confirmation may be lost although the client got 201, so keep the slice.
            is_kept = boot_id is None or boot_id != self._boot_id
            if is_kept:
                slices.append(slice_)
            if boot_id:
                self.defer_write({slice_.id: slice_ if is_kept else None})
        if not self._counter_file:
            with translate_errors("open", self.path):
                self._enable_wal()
        return slices

    def write_ahead(self, slice_: Slice) -> None:
        """Sync a new slice while its rules are being installed. A restart before `confirm_insert` discards it."""
        if self._boot_id:
            body = encode_slice(slice_)
            if not self._flush({slice_.id: f'{body[:-1]},"unconfirmed_in":"{self._boot_id}"}}'}):
                self._unconfirmed_bodies[slice_.id] = body

    def confirm_insert(self, slice_: Slice) -> None:
        """This needs no second fsync after `write_ahead`."""
        if (body := self._unconfirmed_bodies.get(slice_.id)) is None:
            self.write_slices({slice_.id: slice_})
            return
        self.commit_statements([(UPSERT_SLICE, [(slice_.id, body)])], is_synced=False)
        # Unsynced data can also be lost without a reboot, so the next flush syncs the slice again.
        self._deferred[slice_.id] = self._unconfirmed_bodies.pop(slice_.id)

    def roll_back_slices(self, previous: Changes) -> None:
        for slice_id in previous:
            if self._unconfirmed_bodies.pop(slice_id, None):
                self.defer_write({slice_id: None})
                self.flush_deferred_writes()

    def close(self) -> None:
        """Leave `slices.sqlite` self-contained. If that fails, the files remain valid together, as after a crash."""
        if self._counter_file:
            self._counter_file.close()
            self._counter_file = None
            with suppress(sqlite3.Error, OSError):
                if query_value(self._db, "PRAGMA journal_mode = DELETE") == "delete":
                    self._counter_path.unlink()
        self._db.close()
        self._lock.close()

    def _build_corruption_error(self, cause: str) -> UnavailableError:
        return build_corruption_error(self.path, cause)

    def _create_database(self) -> None:
        """Create the file atomically, so that an existing file without tables always means damage."""
        for companion_path in (get_companion_path(self.path, "wal"), self._counter_path):
            if companion_path.exists():
                raise build_corruption_error(self.path, f"the file is missing, but {companion_path.name} exists")
        with closing(sqlite3.connect(":memory:")) as database, create_durably(self.path) as temporary_path:
            _extend_schema(database, 0)
            temporary_path.write_bytes(database.serialize())

    def _enable_wal(self) -> None:
        with create_durably(self._counter_path) as temporary_path:
            temporary_path.write_bytes(_COUNTER_FORMAT % self._commit_count)
        self._counter_file = self._counter_path.open("r+b", buffering=0)
        self._db.execute("PRAGMA journal_mode = WAL")
        # A short WAL is soon overwritten in place, which syncs in two thirds of the time of an append.
        self._db.execute("PRAGMA wal_autocheckpoint = 200")

    def _migrate(self, version: int) -> None:
        """Rewrite every slice, the tables and the format number in one transaction."""
        rows, migrations = [], [MIGRATIONS[step] for step in range(version, FORMAT_VERSION) if step in MIGRATIONS]
        for slice_id, body in self._db.execute("SELECT id, body FROM slices").fetchall():
            try:
                record = json.loads(body)
                for migrate_record in migrations:
                    record = migrate_record(record)
                decode_slice(migrated := json.dumps(record))
            except (LookupError, TypeError, ValueError) as error:
                raise build_corruption_error(
                    self.path, f"slice {slice_id!r} is not in format {version}: {error!r:.200}"
                ) from None
            rows.append((migrated, slice_id))
        # WAL mode requires a counter file, which format 1 does not have.
        if query_value(self._db, "PRAGMA journal_mode = DELETE") != "delete":
            raise sqlite3.OperationalError("its write-ahead log cannot be checkpointed")
        with self._db:
            self._db.execute("BEGIN")
            _extend_schema(self._db, version)
            self._db.executemany("UPDATE slices SET body = ? WHERE id = ?", rows)
        log.info("Migrated %s from format %d to %d", self.path, version, FORMAT_VERSION)


def _extend_schema(database: sqlite3.Connection, version: int) -> None:
    """Add what the formats after `version` introduced."""
    for later_version in range(version + 1, FORMAT_VERSION + 1):
        for statement in _SCHEMA_STATEMENTS[later_version]:
            database.execute(statement)
    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
