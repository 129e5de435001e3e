"""The store under crashes, power loss, a full disk and corruption."""

import sqlite3
from contextlib import closing

import pytest

from ryu_dcbns.controller.store.sqlite import SqliteStore
from ryu_dcbns.model.errors import UnavailableError
from ryu_dcbns.model.request import SliceRequest
from tests.support.invariants import check_invariants

SHORTCUT = "a-c:20 a-b b-c"


def start_blocked_create(harness):
    harness.connections["b"].is_blocked = True
    fields = {"id": "new", "type": "embb", "source": "ha", "destination": "hc", "bandwidth_mbps": 1}
    task = harness.spawn_task(harness.submit_request, SliceRequest.parse(fields))
    harness.run_until_idle()
    assert harness.store._db.execute("SELECT id FROM slices").fetchall() == [("new",)]
    return task


@pytest.fixture
def simulate_reboot(tmp_path, monkeypatch):
    def simulate_reboot():
        (tmp_path / "boot_id").write_text("another boot")
        monkeypatch.setattr("ryu_dcbns.controller.store.sqlite.BOOT_ID_FILE", tmp_path / "boot_id")

    return simulate_reboot


def test_unconfirmed_slice_is_discarded_after_a_kill_and_a_later_reboot(make_harness, simulate_reboot):
    harness = make_harness("a-b b-c", hosts="ac")
    start_blocked_create(harness)
    for before_start in (lambda: None, simulate_reboot):
        harness.crash()
        before_start()
        harness.start()
        harness.advance_clock(15)
        assert not harness.slices
        check_invariants(harness)


def test_slice_survives_a_power_loss_that_drops_its_confirmation(make_harness, simulate_reboot):
    harness = make_harness("a-b b-c", hosts="ac")
    task = start_blocked_create(harness)
    synced = harness.store._db.execute("SELECT * FROM slices").fetchone()
    harness.connections["b"].is_blocked = False
    acknowledged = harness.wait_for_task(task).slice
    with harness.store._db:
        harness.store._db.execute("REPLACE INTO slices VALUES (?, ?)", synced)
    harness.crash()
    simulate_reboot()
    harness.start()
    assert list(harness.slices.values()) == [acknowledged]
    assert harness.send_through_slice(acknowledged)
    assert "unconfirmed" not in harness.store._db.execute("SELECT body FROM slices").fetchone()[0]


def test_failed_insert_is_rolled_back_before_the_error_is_returned(make_harness, simulate_reboot):
    harness = make_harness("a-b b-c", hosts="ac")
    task = start_blocked_create(harness)
    harness.disconnect("b")
    harness.run_until_idle()
    assert task.dead and isinstance(task.wait(), UnavailableError)
    harness.crash()
    simulate_reboot()
    harness.start()
    assert not harness.slices


@pytest.mark.parametrize("has_boot_id", [True, False])
def test_a_new_slice_is_synced_once_before_it_is_acknowledged(make_harness, monkeypatch, tmp_path, has_boot_id):
    if not has_boot_id:
        monkeypatch.setattr("ryu_dcbns.controller.store.sqlite.BOOT_ID_FILE", tmp_path / "missing")
    harness, statements = make_harness("a-c", hosts="ac"), []
    harness.store._db.set_trace_callback(statements.append)
    created = harness.create_slice("ha", "hc")
    unsynced = ["PRAGMA synchronous = NORMAL", "COMMIT", "PRAGMA synchronous = FULL"]
    assert [sql for sql in statements if sql in unsynced] == ["COMMIT", *unsynced * has_boot_id]
    assert harness.store.load_slices() == [created]


def test_full_disk_rejects_changes_but_not_failure_recovery(make_harness):
    harness = make_harness(SHORTCUT, hosts="ac", policy="shortest")
    slice_ = harness.create_slice("ha", "hc", direct=False)
    harness.store._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(UnavailableError, match="disk is full"):
        for _ in range(50):
            harness.create_slice("ha", "hc", 0.1, direct=False)
    assert {slice_.id for slice_ in harness.store.load_slices()} == set(harness.slices)
    check_invariants(harness)
    harness.links["a-c"].set_state(False)
    harness.advance_clock(1)
    assert harness.send_through_slice(slice_)
    harness.store._db.execute("PRAGMA max_page_count = 100000")
    harness.advance_clock(1)
    assert sorted(harness.store.load_slices(), key=str) == sorted(harness.slices.values(), key=str)


def overwrite_bytes(offset, data):
    def corrupt_file(path):
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)

    return corrupt_file


def execute_sql(statement):
    def corrupt_file(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return corrupt_file


@pytest.mark.parametrize(
    ("corrupt_file", "expected_error"),
    [
        (overwrite_bytes(0, b"not a database at all"), "damaged"),
        (overwrite_bytes(4096, b"\xff" * 4096), "damaged"),
        (execute_sql("UPDATE slices SET body = '{}'"), "damaged"),
        (execute_sql("PRAGMA user_version = 99"), "has format 99"),
        (execute_sql("PRAGMA application_id = 7"), "another program"),
    ],
)
def test_damaged_store_is_reported_and_not_modified(make_harness, corrupt_file, expected_error):
    harness = make_harness("a-c", hosts="ac")
    harness.create_slice("ha", "hc")
    harness.crash()
    corrupt_file(harness.store.path)
    before = harness.store.path.read_bytes()
    with pytest.raises(UnavailableError, match=expected_error):
        SqliteStore(harness.directory).load_slices()
    assert harness.store.path.read_bytes() == before


def test_two_controllers_cannot_share_a_store(tmp_path):
    with closing(SqliteStore(tmp_path)), pytest.raises(UnavailableError, match="another controller"):
        SqliteStore(tmp_path)
