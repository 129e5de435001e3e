"""Incomplete copies of a store, and `dcbns backup`.

A copy of an open store's directory has exactly the files that `kill -9` would leave.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from ryu_dcbns.cli import backup
from ryu_dcbns.controller.store.sqlite import BOOT_ID_FILE, SqliteStore
from ryu_dcbns.model.errors import UnavailableError

FORMAT_1_PATH = Path(__file__).parent / "stored/format-1.sqlite"


@pytest.fixture
def harness(make_harness):
    harness = make_harness("a-c", hosts="ac")
    for _ in range(10):
        harness.create_slice("ha", "hc", 1, direct=False)
    harness.advance_clock(0.1)
    return harness


@pytest.fixture
def copy(harness, tmp_path_factory):
    return shutil.copytree(harness.directory, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)


def load_ids(directory):
    with closing(SqliteStore(directory)) as store:
        return {slice_.id for slice_ in store.load_slices()}


def read_store_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("slices.sqlite*") if "shm" not in path.name}


def run_backup(state_directory, output_path):
    return CliRunner().invoke(backup.command, [str(output_path), "--state-dir", str(state_directory)])


def delete_files(*suffixes):
    return lambda directory: [(directory / f"slices.sqlite{suffix}").unlink() for suffix in suffixes]


def truncate_file(suffix, fraction):
    def truncate(directory):
        path = directory / f"slices.sqlite{suffix}"
        os.truncate(path, int(path.stat().st_size * fraction))

    return truncate


def corrupt_wal_frame(directory):
    with (directory / "slices.sqlite-wal").open("r+b") as file:
        file.seek(file.seek(0, os.SEEK_END) // 2)
        file.write(b"\xff" * 64)


def test_complete_copy_of_a_running_store_has_every_slice(harness, copy):
    assert load_ids(copy) == set(harness.slices)
    assert set(read_store_files(copy)) == {"slices.sqlite"}
    assert len(load_ids(copy)) == 10


@pytest.mark.parametrize(
    ("damage", "expected_error"),
    [
        (delete_files("-wal", "-shm", "-commits"), "copied from a running or killed controller"),
        (delete_files("-wal", "-shm"), "-wal is missing or truncated"),
        (delete_files(""), "the file is missing"),
        (truncate_file("", 0), "the file is empty"),
        (truncate_file("-wal", 0.5), "-wal is missing or truncated"),
        (truncate_file("-wal", 0.999), "-wal is missing or truncated"),
        (corrupt_wal_frame, "-wal is missing or truncated"),
    ],
)
def test_incomplete_store_is_rejected_and_not_modified(copy, tmp_path_factory, damage, expected_error):
    damage(copy)
    before = {name: content for name, content in read_store_files(copy).items() if content}
    output_path = tmp_path_factory.mktemp("backup") / "backup.sqlite"
    assert run_backup(copy, output_path).exit_code == 1
    assert not any(output_path.parent.iterdir())
    for _ in range(2):
        with pytest.raises(UnavailableError, match=expected_error):
            load_ids(copy)
    assert {name: content for name, content in read_store_files(copy).items() if content} == before


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_truncated_store_of_a_stopped_controller_is_rejected(harness, fraction):
    harness.store.close()
    truncate_file("", fraction)(harness.directory)
    with pytest.raises(UnavailableError, match="is damaged"):
        load_ids(harness.directory)


def test_emptying_the_counter_file_accepts_a_partial_store(harness, copy):
    truncate_file("-wal", 0.5)(copy)
    truncate_file("-commits", 0)(copy)
    assert set() < load_ids(copy) < set(harness.slices)


def test_counter_that_lags_after_a_power_loss_is_accepted(harness, copy):
    (copy / "slices.sqlite-commits").write_text("3")
    assert load_ids(copy) == set(harness.slices)


@pytest.mark.parametrize("state", ["running", "killed", "stopped"])
def test_backup_restores_slices_and_learning(harness, copy, tmp_path_factory, state):
    source = copy if state == "killed" else harness.directory
    if state != "killed":
        harness.store.write_learning("dcb", b"arrays")
    if state == "stopped":
        harness.store.close()
    before, restored = read_store_files(source), tmp_path_factory.mktemp("restored")
    assert "10 slices" in run_backup(source, restored / "slices.sqlite").output
    assert read_store_files(source) == before
    assert os.listdir(restored) == ["slices.sqlite"]
    with closing(SqliteStore(restored)) as store:
        assert {slice_.id: slice_ for slice_ in store.load_slices()} == harness.slices
        assert store.load_learning("dcb") == (None if state == "killed" else b"arrays")


def test_backup_never_overwrites_a_file(harness):
    assert "exists" in str(run_backup(harness.directory, harness.store.path).exception)
    assert harness.create_slice("ha", "hc", 1, direct=False) in harness.store.load_slices()


def test_backup_restored_beside_an_old_wal_is_rejected(harness, copy):
    run_backup(harness.directory, copy / "backup.sqlite")
    (copy / "backup.sqlite").replace(copy / "slices.sqlite")
    with pytest.raises(UnavailableError, match="is not its log"):
        load_ids(copy)
    delete_files("-wal", "-shm", "-commits")(copy)
    assert load_ids(copy) == set(harness.slices)


@pytest.fixture
def killed_format_1(tmp_path_factory):
    """A format-1 store whose tables and rows are all in the WAL, with `video` written ahead in an earlier boot."""
    source, copy = tmp_path_factory.mktemp("format-1"), tmp_path_factory.mktemp("killed")
    released_path = shutil.copy(FORMAT_1_PATH, source / "released")
    with closing(sqlite3.connect(released_path)) as released, closing(sqlite3.connect(source / "slices.sqlite")) as db:
        db.execute("PRAGMA journal_mode = WAL")
        released.backup(db)
        with db:
            for slice_id, boot_id in (("video", "earlier boot"), ("sensors", BOOT_ID_FILE.read_text().strip())):
                sql = "UPDATE slices SET body = json_set(body, '$.unconfirmed_in', ?) WHERE id = ?"
                db.execute(sql, (boot_id, slice_id))
        return shutil.copytree(source, copy, dirs_exist_ok=True)


def test_killed_format_1_store_has_every_acknowledged_slice(killed_format_1):
    assert (killed_format_1 / "slices.sqlite").stat().st_size == 4096
    assert load_ids(killed_format_1) == {"control", "stranded", "video"}
    with closing(SqliteStore(killed_format_1)) as store:
        assert store.load_learning("dcb")


def test_format_1_copy_without_its_wal_is_rejected(killed_format_1):
    delete_files("-wal", "-shm")(killed_format_1)
    with pytest.raises(UnavailableError, match="no tables"):
        load_ids(killed_format_1)


def test_format_1_store_with_a_truncated_wal_is_rejected(killed_format_1):
    truncate_file("-wal", 0.99)(killed_format_1)
    with pytest.raises(UnavailableError, match="-wal is missing or truncated"):
        load_ids(killed_format_1)
