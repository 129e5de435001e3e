"""The PostgreSQL backend on a real server: the leader's lock, fencing, outages, and backup and restore."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from os import kill
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

from mininet_topos.postgres import PostgresServer
from ryu_dcbns.cli import backup, restore
from ryu_dcbns.controller.event_log import EventLog, EventQuery
from ryu_dcbns.controller.store.postgres import PostgresStore
from ryu_dcbns.controller.store.sqlite import SqliteStore
from ryu_dcbns.model.errors import InvalidInputError, UnavailableError

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def shared_server():
    # The server's user cannot enter pytest's own temporary directories.
    with tempfile.TemporaryDirectory() as directory, PostgresServer(Path(directory)) as server:
        yield server


@pytest.fixture
def server(shared_server):
    with psycopg.connect(shared_server.url) as connection:
        connection.execute("DROP SCHEMA IF EXISTS dcbns CASCADE")
    return shared_server


@pytest.fixture
def open_store(server):
    with ExitStack() as stack:

        def connect_store(lease_s=30):
            store = stack.enter_context(closing(PostgresStore(server.url, lease_s)))
            store.connect()
            return store

        yield connect_store


@pytest.fixture
def harness(make_harness):
    harness = make_harness("a-c", hosts="ac")
    for name in ("one", "it's 100% ü?"):
        harness.create_slice("ha", "hc", 1, id=name, direct=False)
    harness.advance_clock(0.1)
    return harness


def become_leader(store):
    deadline = time.monotonic() + 20
    while not store.poll_leader(try_lock=True).has_lock:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    store.start_generation("http://127.0.0.1:1")
    return store


def run_command(module, *arguments):
    return CliRunner().invoke(module.command, list(map(str, arguments)))


def test_only_the_lock_holder_writes_and_an_expired_lease_passes_the_lock_on(open_store, harness):
    standby, leader = open_store(), become_leader(open_store(lease_s=1))
    assert not standby.poll_leader(try_lock=True).has_lock
    leader.write_slices(harness.slices)
    with pytest.raises(UnavailableError, match="not the leader"):
        standby.write_slices({"one": None})
    assert become_leader(standby).generation > leader.generation
    with pytest.raises(UnavailableError):
        leader.write_slices({"one": None})
    assert {slice_.id: slice_ for slice_ in standby.load_slices()} == harness.slices


def test_the_lease_of_a_leader_that_stops_within_a_pipeline_expires(open_store):
    leader = become_leader(open_store(lease_s=0.5))
    connection, standby = leader._connection.pgconn, open_store(lease_s=0.5)
    # What `executemany` sends before its Sync message.
    connection.enter_pipeline_mode()
    connection.send_query_params(b"SELECT 1", None)
    connection.send_flush_request()
    connection.flush()
    started_at = time.monotonic()
    while not standby.poll_leader(try_lock=True).has_lock:
        assert time.monotonic() < started_at + 10, "the lock was never released"
        time.sleep(0.01)


def test_old_generation_cannot_write_even_with_the_lock(open_store):
    old = become_leader(open_store())
    old.close()
    become_leader(open_store()).close()
    old.connect()
    while not old.poll_leader(try_lock=True).has_lock:
        time.sleep(0.01)
    with pytest.raises(UnavailableError, match="not the leader"):
        old.write_learning("dcb", b"stale")
    assert old.load_learning("dcb") is None


def test_deferred_writes_and_events_outlast_an_outage(server, open_store, harness):
    store = become_leader(open_store())
    event_log = EventLog(time.time, store, 30)
    event_log.load_events()
    server.stop()
    event_log.add_event("moved", "one", "link a-c is down")
    store.defer_write({"one": harness.slices["one"]})
    with pytest.raises(UnavailableError):
        store.write_slices(harness.slices)
    event_log.flush_events()
    server.start()
    store.connect()
    assert store.poll_leader(try_lock=True).has_lock
    store.flush_deferred_writes()
    assert store.load_slices() == [harness.slices["one"]]
    assert [event.message for event in event_log.find_events(EventQuery(subject="one"))] == ["link a-c is down"]


def test_refused_statement_keeps_the_leaders_session(open_store, harness):
    store = become_leader(open_store())
    with pytest.raises(UnavailableError, match="null value"):
        store.write_learning("dcb", None)
    store.write_slices(harness.slices)


def test_server_that_hangs_fails_the_call_after_the_lease(open_store):
    store = open_store(lease_s=0.5)
    [(backend_pid,)] = store.run_query("SELECT pg_backend_pid()")
    # The test process is not monkey-patched, so the watchdog needs eventlet's selector.
    with pytest.MonkeyPatch.context() as patch:
        from eventlet.green import selectors

        patch.setattr("psycopg.waiting.DefaultSelector", selectors.DefaultSelector)
        patch.setattr("psycopg.waiting.wait", psycopg.waiting.wait_selector)
        kill(backend_pid, signal.SIGSTOP)
        try:
            with pytest.raises(UnavailableError):
                store.poll_leader(try_lock=False)
        finally:
            kill(backend_pid, signal.SIGCONT)
    assert not store.is_connected


def test_standby_reads_only_the_changed_rows(open_store, harness):
    leader, standby = become_leader(open_store()), open_store()
    leader.write_slices(harness.slices)
    versions, rows = standby.read_changed_slices({})
    assert {row[0] for row in rows} == set(harness.slices)
    assert standby.read_changed_slices(versions) == (versions, [])
    leader.write_slices({"one": harness.slices["one"].replace(moves=1), "it's 100% ü?": None})
    new_versions, [row] = standby.read_changed_slices(versions)
    assert (list(new_versions), standby.decode_row(*row).moves) == (["one"], 1)


def test_backup_and_restore_move_every_table_between_the_backends(server, harness, tmp_path):
    harness.store.write_learning("dcb", bytes(range(256)))
    harness.store.write_drain("link", "a-c", is_drained=True)
    expected = {table: sorted(rows) for table, rows in harness.store.export_tables().items()}
    assert all(expected.values())
    for module, *arguments in (
        (backup, tmp_path / "first", "--state-dir", harness.directory),
        (restore, tmp_path / "first", "--store-url", server.url),
        (backup, tmp_path / "second", "--store-url", server.url),
        (restore, tmp_path / "second", "--state-dir", tmp_path / "restored"),
    ):
        result = run_command(module, *arguments)
        assert " 2 slices " in result.output, result.exception
    with closing(SqliteStore(tmp_path / "restored")) as store:
        assert {table: sorted(rows) for table, rows in store.export_tables().items()} == expected


def test_restore_never_discards_state_unasked_or_under_a_controller(server, open_store, harness, tmp_path):
    arguments = (shutil.copy(STORED / "format-1.sqlite", tmp_path), "--store-url", server.url)
    leader = become_leader(open_store())
    leader.write_slices(harness.slices)
    assert "stop every controller" in str(run_command(restore, *arguments, "--replace").exception)
    assert "another controller" in str(run_command(restore, arguments[0], "--state-dir", harness.directory).exception)
    leader.run_query("SELECT pg_advisory_unlock_all()")
    assert "--replace" in str(run_command(restore, *arguments).exception)
    assert len(leader.load_slices()) == 2
    while "stop every" in str((result := run_command(restore, *arguments, "--replace")).exception):
        time.sleep(0.01)
    assert "Restored 4 slices" in result.output
    assert {slice_.id for slice_ in leader.load_slices()} == {"control", "sensors", "stranded", "video"}


def test_backup_of_an_unused_database_is_refused(server, tmp_path):
    assert "no store" in str(run_command(backup, tmp_path / "out", "--store-url", server.url).exception)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("url", ["postgresql://user:secret@%2Fno-such-directory/db", "postgresql://user:secret@[/db"])
def test_errors_do_not_show_the_password(url):
    with pytest.raises((UnavailableError, InvalidInputError)) as error:
        PostgresStore(url, 1).connect()
    assert "secret" not in str(error.value)


def test_backup_command_prints_no_warning(harness, tmp_path):
    argv = [sys.executable, "-m", "ryu_dcbns.cli", "backup", tmp_path / "out", "--state-dir", harness.directory]
    assert subprocess.run(argv, capture_output=True, text=True, check=True).stderr == ""
