"""Opens a store only after verifying that it holds every committed transaction.

SQLite silently ignores a missing or truncated write-ahead log, so two further facts are checked:

- A store is in WAL mode only from a controller's start until its clean shutdown. In rollback mode, as in a backup,
  `slices.sqlite` is self-contained.
- In WAL mode, `slices.sqlite-commits` holds the number of the last synced transaction, which the database must have
  reached. It is written after the commit and never synced, so it can lag behind the database but not lead it.
"""

import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ryu_dcbns.model.errors import UnavailableError

STORE_FILENAME = "slices.sqlite"
FORMAT_VERSION = 3
APPLICATION_ID = 0x0DCB5000
# The header's file format write version, which is 2 in WAL mode.
_WAL_MODE_BYTE = slice(18, 19)
# `szPage` and `mxFrame`, in native byte order.
_WAL_INDEX_HEADER = struct.Struct("=14xHI")
_WAL_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24


def get_companion_path(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}-{suffix}")


def query_value(database: sqlite3.Connection, sql: str) -> Any:
    return database.execute(sql).fetchone()[0]


def open_verified(path: Path, *, read_only: bool = False) -> sqlite3.Connection:
    """Return a connection to the store at `path`, or raise `UnavailableError` without modifying it."""
    wal_path, counter_path = get_companion_path(path, "wal"), get_companion_path(path, "commits")
    # SQLite deletes the WAL of an empty database, and applies any WAL that it finds, so these checks precede it.
    with path.open("rb") as file:
        header = file.read(100)
    is_wal_mode = header[_WAL_MODE_BYTE] == b"\x02"
    if not header:
        raise build_corruption_error(path, "the file is empty")
    if not is_wal_mode and wal_path.exists() and wal_path.stat().st_size:
        cause = f"{wal_path.name} is not its log; if it is a restored backup, delete the files {path.name}-*"
        raise build_corruption_error(path, cause)
    # Read before the database, which a running controller may advance meanwhile.
    counter = counter_path.read_bytes() if counter_path.exists() else None
    if counter is None:
        _check_wal_length(path)
    # `timeout=0`: waiting for another process's lock would block the controller's event loop.
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode={'ro' if read_only else 'rw'}", timeout=0, uri=True)
    try:
        database.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        version = _check_format(database, path)
        if is_wal_mode and version > 1:
            _check_commit_count(query_value(database, "SELECT count FROM commits"), counter, path)
        if (result := query_value(database, "PRAGMA quick_check(1)")) != "ok":
            raise build_corruption_error(path, " ".join(result.split()))
    except Exception:
        database.close()
        raise
    return database


def _check_format(database: sqlite3.Connection, path: Path) -> int:
    if not query_value(database, "SELECT count(*) FROM sqlite_master"):
        raise build_corruption_error(path, f"it has no tables, like a copy made without {path.name}-wal")
    if query_value(database, "PRAGMA application_id") != APPLICATION_ID:
        raise build_corruption_error(path, "it is another program's database")
    version: int = query_value(database, "PRAGMA user_version")
    if not 1 <= version <= FORMAT_VERSION:
        raise UnavailableError(f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade")
    return version


def _check_wal_length(path: Path) -> None:
    """Format 1 has no counter file, so compare the WAL's size with the frame count in SQLite's WAL index."""
    wal_path, index_path = get_companion_path(path, "wal"), get_companion_path(path, "shm")
    index = index_path.read_bytes() if index_path.exists() else b""
    if len(index) >= _WAL_INDEX_HEADER.size:
        page_size, frame_count = _WAL_INDEX_HEADER.unpack_from(index)
        size = wal_path.stat().st_size if wal_path.exists() else 0
        if frame_count and size < _WAL_HEADER_BYTES + frame_count * (_FRAME_HEADER_BYTES + page_size):
            raise _build_incomplete_error(path, f"{wal_path.name} is missing or truncated: it has {size} bytes")


def _check_commit_count(commit_count: int, counter: bytes | None, path: Path) -> None:
    if counter is None:
        cause = f"it was copied from a running or killed controller without {path.name}-commits; use dcbns backup"
    elif not (expected := counter.strip() or b"0").isdigit():
        cause = f"{path.name}-commits does not hold a number"
    elif commit_count < int(expected):
        cause = f"{path.name}-wal is missing or truncated: it has {commit_count} of {int(expected)} transactions"
    else:
        return
    raise _build_incomplete_error(path, cause)


def _build_incomplete_error(path: Path, cause: str) -> UnavailableError:
    return UnavailableError(
        f"the store {path} may be missing slices ({cause}). It was not modified: restore a backup, or make "
        f"{path.name}-commits an empty file to accept the slices that it has."
    )


def build_corruption_error(path: Path, cause: str) -> UnavailableError:
    return UnavailableError(
        f"the store {path} is damaged ({cause}). It was not modified: "
        f"restore a backup, or move the files {path.name}* aside to start with no slices."
    )


@contextmanager
def translate_errors(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        raise UnavailableError(f"cannot {action} the store {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise build_corruption_error(path, str(error)) from None


@contextmanager
def create_durably(path: Path) -> Iterator[Path]:
    """Yield an empty temporary file. If the block succeeds, sync it and rename it to `path`."""
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary_path.write_bytes(b"")
        temporary_path.chmod(0o600)
        yield temporary_path
        _sync_path(temporary_path)
        temporary_path.replace(path)
        _sync_path(path.parent)
    finally:
        temporary_path.unlink(missing_ok=True)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
