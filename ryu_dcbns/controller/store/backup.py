"""Backs up and restores stores. A backup is always an SQLite store, so it also moves state between the backends."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ryu_dcbns.controller.store.base import Store, Tables
from ryu_dcbns.controller.store.integrity import (
    STORE_FILENAME,
    create_durably,
    open_verified,
    query_value,
    translate_errors,
)
from ryu_dcbns.controller.store.sqlite import SqliteStore
from ryu_dcbns.model.errors import InvalidInputError, UnavailableError
lazy from ryu_dcbns.controller.store.postgres import PostgresStore

# The time that one statement may take, and that may pass between two.
SESSION_TIMEOUT_S = 600.0


def back_up_store(path: Path, output_path: Path) -> int:
    """Write a verified, self-contained snapshot of the store at `path` to a new file. Return its slice count."""
    if not path.exists():
        raise InvalidInputError(f"there is no store at {path}; give the controller's state directory as --state-dir")
    if output_path.exists():
        raise InvalidInputError(f"{output_path} exists; a backup is written only to a new file")
    with translate_errors("back up", path), closing(open_verified(path, read_only=True)) as database:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with create_durably(output_path) as temporary_path:
            database.execute("VACUUM INTO ?", (str(temporary_path.absolute()),))
        with closing(sqlite3.connect(output_path)) as backup:
            return int(query_value(backup, "SELECT count(*) FROM slices"))


def back_up_database(url: str, output_path: Path) -> tuple[int, str]:
    """Write a snapshot of the PostgreSQL store at `url` to a new file. Return its slice count and the store's name."""
    with closing(PostgresStore(url, SESSION_TIMEOUT_S)) as source:
        source.connect(may_create=False)
        tables = source.export_tables()
    with TemporaryDirectory() as directory:
        with closing(SqliteStore(Path(directory))) as copy:
            copy.replace_tables(tables)
        return back_up_store(copy.path, output_path), source.name


def restore_store(backup_path: Path, target: Path | str, *, replace: bool) -> tuple[int, str]:
    """Load a backup into a state directory or a PostgreSQL URL. Return its slice count and the store's name."""
    tables = _read_backup(backup_path)
    with _open_exclusively(target) as store:
        if not replace and any(store.run_query(f"SELECT 1 FROM {table} LIMIT 1") for table in tables):
            raise InvalidInputError(f"the store {store.name} is not empty; --replace discards what it holds")
        store.replace_tables(tables)
    return len(tables["slices"]), store.name


def _read_backup(path: Path) -> Tables:
    """A copy is opened, since that migrates an older format."""
    if not path.is_file():
        raise InvalidInputError(f"there is no backup file {path}")
    with TemporaryDirectory() as directory:
        back_up_store(path, Path(directory) / STORE_FILENAME)
        with closing(SqliteStore(Path(directory))) as store:
            store.load_slices()
            store.flush_deferred_writes()
            return store.export_tables()


@contextmanager
def _open_exclusively(target: Path | str) -> Iterator[Store]:
    if isinstance(target, Path):
        with closing(SqliteStore(target)) as file_store:
            yield file_store
        return
    with closing(PostgresStore(target, SESSION_TIMEOUT_S)) as store:
        store.connect()
        if not store.poll_leader(try_lock=True).has_lock:
            raise UnavailableError(f"a controller is using the store {store.name}; stop every controller first")
        store.start_generation(None)
        yield store
