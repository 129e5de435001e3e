"""The PostgreSQL backend, which several controllers share. The database also elects their leader.

The leader is the session that holds an advisory lock. The server ends a session that is silent for the length of the
lease, which releases the lock; it does so at once when the process dies. Each election raises the generation, and
every write transaction checks that the generation is still its own.
"""

import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import eventlet.hubs
from eventlet.semaphore import Semaphore

from ryu_dcbns.controller.store.base import Changes, Row, Statements, Store
from ryu_dcbns.controller.store.integrity import APPLICATION_ID, FORMAT_VERSION
from ryu_dcbns.model.errors import InvalidInputError, UnavailableError

# Psycopg's default waits in C, where eventlet cannot switch tasks. It reads this variable on import.
os.environ["PSYCOPG_WAIT_FUNC"] = "wait_selector"
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

_LEADER_LOCK, _SCHEMA_LOCK = APPLICATION_ID, APPLICATION_ID + 1
# The server's idle timeouts do not cover a client that stops within a pipeline of statements.
_END_STALLED_HOLDER = """
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid::bigint = ? AND datname = current_database()
AND state = 'active' AND state_change < clock_timestamp() - make_interval(secs => ?)
"""
_HOLDER_CHECKS_PER_LEASE = 10
_SCHEMA = f"""
CREATE SCHEMA IF NOT EXISTS dcbns;
CREATE TABLE slices (id text PRIMARY KEY, body text NOT NULL);
CREATE TABLE learning (policy text PRIMARY KEY, arrays bytea NOT NULL);
CREATE TABLE drains (kind text, id text, PRIMARY KEY (kind, id));
CREATE TABLE events (number bigint PRIMARY KEY, at double precision NOT NULL, kind text NOT NULL,
    subject text NOT NULL, message text NOT NULL, tenant text, actor text NOT NULL);
CREATE INDEX events_by_subject ON events (subject, number);
CREATE TABLE leader (format integer NOT NULL, generation bigint NOT NULL, url text, commit_count bigint NOT NULL);
INSERT INTO leader VALUES ({FORMAT_VERSION}, 0, NULL, 0);
"""
# A switch remembers the highest generation that it has seen, also from a database that has since been replaced.
_RAISE_GENERATION = """
UPDATE leader SET url = ?, generation = greatest(generation + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint)
RETURNING generation
"""


class LeaderRecord(NamedTuple):
    generation: int
    url: str | None
    commit_count: int
    # Whether this session holds the leader's lock.
    has_lock: bool


class PostgresStore(Store):
    """It has one session. If that breaks it has none, and every call fails at once until `connect` succeeds."""

    def __init__(self, url: str, lease_s: float, commit_delay: Callable[[], None] = eventlet.sleep) -> None:
        try:
            parameters = conninfo_to_dict(url)
        except psycopg.Error:
            # The library's message may quote the password.
            raise InvalidInputError("store_url is not a valid PostgreSQL URL") from None
        port = f":{parameters['port']}" if "port" in parameters else ""
        super().__init__(
            f"{parameters.get('dbname', 'database')} at {parameters.get('host', 'localhost')}{port}", commit_delay
        )
        self._url, self._lease_s = url, lease_s
        self._connection: psycopg.Connection[Row] | None = None
        self._session_lock, self._flush_lock = Semaphore(), Semaphore()
        self._failure = "it is not connected"
        self._has_leader_lock, self._check_holder_at = False, 0.0
        # That of the election which this controller won, or 0.
        self.generation = 0

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def connect(self, *, may_create: bool = True) -> None:
        """Open the session. With `may_create`, create the tables in an empty database."""
        try:
            self._connection = psycopg.connect(
                self._url,
                autocommit=True,
                connect_timeout=max(2, round(self._lease_s)),
                client_encoding="utf8",
                fallback_application_name="ryu_dcbns",
            )
        except psycopg.Error as error:
            self._failure = " ".join(str(error).split())
        with self._use_session("open") as connection:
            for name in ("idle_session_timeout", "idle_in_transaction_session_timeout", "tcp_user_timeout"):
                connection.execute("SELECT set_config(%s, %s, false)", (name, str(round(self._lease_s * 1000))))
            if connection.execute("SHOW synchronous_commit").fetchall() == [("off",)]:
                connection.execute("SET synchronous_commit = on")
            connection.execute("SET search_path = dcbns")
            with connection.transaction():
                connection.execute("SELECT pg_advisory_xact_lock(%s)", (_SCHEMA_LOCK,))
                if connection.execute("SELECT to_regclass('dcbns.leader')").fetchall() == [(None,)]:
                    if not may_create:
                        raise InvalidInputError(f"there is no store in {self.name}: no controller has used it")
                    connection.execute(_SCHEMA)
            [(version,)] = connection.execute("SELECT format FROM leader").fetchall()
        if version != FORMAT_VERSION:
            self.close()
            raise UnavailableError(
                f"the store {self.name} has format {version}, and this release reads {FORMAT_VERSION}"
            )

    def poll_leader(self, *, try_lock: bool) -> LeaderRecord:
        """Renew the session's lease. With `try_lock`, also take the leader's lock if it is free."""
        if try_lock and not self._has_leader_lock:
            [(self._has_leader_lock,)] = self.run_query("SELECT pg_try_advisory_lock(?)", (_LEADER_LOCK,))
            if not self._has_leader_lock and time.monotonic() >= self._check_holder_at:
                self._check_holder_at = time.monotonic() + self._lease_s / _HOLDER_CHECKS_PER_LEASE
                self.run_query(_END_STALLED_HOLDER, (_LEADER_LOCK, self._lease_s))
        # A separate statement, so that it reads every commit of the lock's previous holder.
        [(generation, url, commit_count)] = self.run_query("SELECT generation, url, commit_count FROM leader")
        return LeaderRecord(generation, url, commit_count, self._has_leader_lock)

    def start_generation(self, url: str | None) -> int:
        """Fence every earlier leader, and publish `url` as the API. The session must hold the leader's lock."""
        assert self._has_leader_lock
        [(self.generation,)] = self.run_query(_RAISE_GENERATION, (url,))
        return self.generation

    def read_changed_slices(self, known_versions: Mapping[str, str]) -> tuple[dict[str, str], list[Row]]:
        """Return the row version of every slice, and the id and body of those not in `known_versions`."""
        with self.read_consistently():
            versions = dict(self.run_query("SELECT id, xmin::text FROM slices"))
            changed_ids = [slice_id for slice_id, _ in versions.items() - known_versions.items()]
            return versions, self.run_query("SELECT id, body FROM slices WHERE id = ANY(?)", (changed_ids,))

    def run_query(self, sql: str, parameters: Row = ()) -> list[Any]:
        with self._use_session("read") as connection:
            return connection.execute(_convert_placeholders(sql), parameters).fetchall()

    def commit_statements(self, statements: Statements, *, is_synced: bool = True) -> None:
        with self._use_session("write") as connection, connection.transaction():
            fence = "UPDATE leader SET commit_count = commit_count + %s WHERE generation = %s"
            if not (self._has_leader_lock and connection.execute(fence, (int(is_synced), self.generation)).rowcount):
                raise UnavailableError(f"cannot write the store {self.name}: this controller is not the leader")
            cursor = connection.cursor()
            for sql, rows in statements:
                if rows:
                    cursor.executemany(_convert_placeholders(sql), rows)

    @contextmanager
    def read_consistently(self) -> Iterator[None]:
        with self._use_session("read") as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield
        with self._use_session("read") as connection:
            connection.execute("COMMIT")

    def roll_back_slices(self, previous: Changes) -> None:
        """A commit whose connection broke may have succeeded."""
        self.defer_write(previous)

    def close(self) -> None:
        connection, self._connection, self._has_leader_lock = self._connection, None, False
        if connection:
            connection.close()

    def _flush(self, queued: Changes) -> str | None:
        # A flush that started earlier and fails must not requeue its writes behind this one's.
        with self._flush_lock:
            return super()._flush(queued)

    @contextmanager
    def _use_session(self, action: str) -> Iterator[psycopg.Connection[Row]]:
        """Yield the connection to one task at a time. No reply within the lease ends the session."""
        with self._session_lock:
            if connection := self._connection:
                watchdog = eventlet.hubs.get_hub().schedule_call_global(self._lease_s, _shut_down_socket, connection)
                try:
                    yield connection
                    return
                except psycopg.Error as error:
                    self._failure = " ".join(str(error).split())
                    # After a refused statement, as on a full disk, another leader would do no better.
                    if connection.info.transaction_status != TransactionStatus.IDLE:
                        self.close()
                finally:
                    watchdog.cancel()
            raise UnavailableError(f"cannot {action} the store {self.name}: {self._failure}")


def _convert_placeholders(sql: str) -> str:
    return sql.replace("?", "%s")


def _shut_down_socket(connection: psycopg.Connection[Row]) -> None:
    """Make the pending call fail. Closing the connection instead would free it while the call uses it."""
    with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        duplicate.shutdown(socket.SHUT_RDWR)
