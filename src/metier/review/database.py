"""The review database: schema, format version and transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from metier.errors import MetierError

_APPLICATION_ID = int.from_bytes(b"Metr")
_BUSY_TIMEOUT_SECONDS = 60
# macOS needs fullfsync for durability. secure_delete overwrites deleted job text.
_PRAGMAS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;
PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON
"""
_CREATE_TABLES = """
CREATE TABLE reviews (
    id TEXT PRIMARY KEY, kind TEXT NOT NULL, name TEXT NOT NULL, created TEXT NOT NULL,
    settings TEXT NOT NULL, summary TEXT NOT NULL DEFAULT '{}',
    state TEXT NOT NULL DEFAULT 'working', progress REAL NOT NULL DEFAULT 0, message TEXT NOT NULL DEFAULT ''
);
CREATE TABLE items (
    review TEXT NOT NULL REFERENCES reviews ON DELETE CASCADE, number INTEGER NOT NULL,
    rows INTEGER NOT NULL, content TEXT NOT NULL,
    version INTEGER NOT NULL DEFAULT 0, decision INTEGER, is_done INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (review, number)
);
CREATE INDEX queue ON items (review, is_done, number, rows);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, review TEXT NOT NULL REFERENCES reviews ON DELETE CASCADE, item INTEGER NOT NULL,
    verdict TEXT NOT NULL, settles INTEGER NOT NULL,
    reviewer TEXT NOT NULL, decided_at TEXT NOT NULL, model TEXT NOT NULL,
    replaces INTEGER, undone_at TEXT, can_undo INTEGER NOT NULL DEFAULT 1
);
CREATE INDEX history ON decisions (review, id)
"""
# `position` orders the queue. `is_recoded` marks an item that left it because an adapted model is confident.
_ADD_QUEUE_STATE = """
DROP INDEX queue;
ALTER TABLE items ADD COLUMN position INTEGER NOT NULL DEFAULT 0;
ALTER TABLE items ADD COLUMN is_recoded INTEGER NOT NULL DEFAULT 0;
UPDATE items SET position = number;
CREATE INDEX queue ON items (review, is_done, is_recoded, position, number, rows)
"""
# The script at index n converts format n to n + 1. An empty database has format 0.
_MIGRATIONS = (_CREATE_TABLES, _ADD_QUEUE_STATE)
FORMAT_VERSION = len(_MIGRATIONS)


@contextmanager
def open_connection(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection in autocommit mode."""
    with closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)) as connection:
        connection.row_factory = sqlite3.Row
        connection.executescript(_PRAGMAS)
        yield connection


@contextmanager
def hold_connection(path: Path) -> Iterator[None]:
    """Keep one connection open, because SQLite checkpoints the WAL whenever the last one closes."""
    with open_connection(path) as connection:
        connection.execute("SELECT count(*) FROM reviews").fetchall()
        yield


@contextmanager
def open_transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Yield a connection in a transaction that commits durably on exit, or rolls back on an exception."""
    with open_connection(path) as connection:
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield connection
        connection.commit()


def initialize_database(path: Path) -> None:
    """Create the schema, or migrate an older one, in one transaction.

    Raises:
        MetierError: The database is damaged, belongs to another application, or has a newer format.
    """
    try:
        with open_transaction(path, write=True) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
                connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            for script in _MIGRATIONS[_read_format_version(connection, path) :]:
                for statement in script.split(";"):
                    connection.execute(statement)
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    except sqlite3.DatabaseError as error:
        raise MetierError(f"Cannot open the review database {path}: {error}.") from error
    with open_connection(path) as connection:
        connection.execute("PRAGMA journal_mode = WAL")


def _read_format_version(connection: sqlite3.Connection, path: Path) -> int:
    application_id, version = connection.execute(
        "SELECT * FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application_id != _APPLICATION_ID:
        raise MetierError(f"{path} is not a Metier review database. Choose another directory with --data.")
    if version > FORMAT_VERSION:
        raise MetierError(
            f"{path} has review format {version}, and this Metier reads up to {FORMAT_VERSION}. "
            "Upgrade Metier."
        )
    return version
