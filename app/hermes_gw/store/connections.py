"""Opening the database: every pragma is here. One connection writes, and one may checkpoint beside it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hermes_gw.core.errors import StorageError
from hermes_gw.store.migrations import APPLICATION_ID

CHECKPOINTS_BESIDE = sqlite3.sqlite_version_info >= (3, 51, 3)
"""Before that release, a checkpoint that began just as another connection wrote could lose a transaction."""

# The log starts anew at 16 to 48 MB, but only at a moment when nobody reads from it.
LOG_TRIMMED_AT, LOG_CEILING = 64 * 1024**2, 512 * 1024**2
"""From the first, the writer waits for such a moment. From the second, new turns do."""
# SQLite has no statistics here, and can prefer an index made on the spot that it then goes through whole for each row
# of a join. Every query is written for the indexes that there are.
_NO_GUESSED_INDEX = "automatic_index = OFF"


@contextmanager
def translated(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise storage_error(error, path) from error
    except OSError as error:
        raise StorageError(f"Cannot open {path}: {error.strerror}.") from error


def storage_error(error: sqlite3.Error, path: Path) -> StorageError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL or (code == sqlite3.SQLITE_IOERR and not os.statvfs(path.parent).f_bavail):
        return StorageError(
            "The gateway's disk is full. What was stored before is safe.", code="disk_full", retry_after=5
        )
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return StorageError(f"{path.name} is damaged or no database ({error}). Restore it from a backup.")
    return StorageError(f"Cannot use {path.name}: {error}.")


def refuse_unknown(path: Path, newest_format: int) -> None:
    """Look at an existing file without changing a byte of it."""
    if not path.exists() or not path.stat().st_size:
        return
    # Even a read-only connection creates a log beside the file, unless told that there is none.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
        (application,) = connection.execute("PRAGMA application_id").fetchone()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > newest_format:
            raise StorageError(
                f"{path} was written by a newer release (format {version}; this one reads up to {newest_format}). "
                "It was not changed. Run the newer release."
            )
        if application != APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise StorageError(f"{path} is another program's database. It was not changed.")


def open_writer(path: Path) -> sqlite3.Connection:
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its log the same mode.
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=1)
    try:
        if not path.stat().st_size:  # It lets the file shrink, and can be chosen only before the first page is written.
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "secure_delete = ON",
            f"wal_autocheckpoint = {12_000 if CHECKPOINTS_BESIDE else 4000}",
            "journal_size_limit = 50331648",
            "cache_size = -8000",
            "temp_store = MEMORY",
            _NO_GUESSED_INDEX,
        ):
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def checkpoint_beside(path: Path, descriptor: int) -> None:
    """Copy the log into the file, as far as readers allow, while the writer goes on.

    SQLite leaves the sync to the checkpoint that reaches the log's end, which would be the writer's.
    """
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    os.fdatasync(descriptor)


def log_size(path: Path) -> int:
    try:
        return os.stat(f"{path}-wal").st_size  # noqa: PTH116 - it is asked often
    except FileNotFoundError:
        return 0


def open_reader(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None, check_same_thread=False)
    connection.execute(f"PRAGMA {_NO_GUESSED_INDEX}")
    return connection


def copy_database(path: Path, target: Path) -> None:
    """As it is at one moment. The copy is not synced."""
    target.touch(mode=0o600)
    with closing(open_reader(path)) as source, closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA synchronous = OFF")  # The log of the original cannot start anew until this is over.
        source.backup(copy)
