"""The data directory: the review database, each review's files, and uploads."""

import json
import os
import re
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from metier.errors import MetierError
from metier.review.database import initialize_database, open_connection, open_transaction
from metier.review.records import ConflictError, JsonObject, NotFoundError, Review, ReviewKind, ReviewState
from metier.storage import write_atomically

_UNUSED_UPLOAD_TTL_SECONDS = 24 * 3600
_UPLOAD_ID_PATTERN = re.compile(r"[0-9a-f]{32}")
_MAX_FILENAME_LENGTH = 60


def get_timestamp() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return datetime.now(UTC).isoformat(timespec="seconds")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@dataclass(frozen=True)
class UploadStore:
    """Uploaded files, each in a subdirectory that is named by a random ID."""

    directory: Path

    @contextmanager
    def create_upload(self, filename: str) -> Iterator[tuple[str, BinaryIO]]:
        """Yield a new upload ID and a file to write. The sanitised `filename` determines the format."""
        basename = re.split(r"[/\\]", filename)[-1]
        safe_name = re.sub(r"[^\w.,() -]", "_", basename)[-_MAX_FILENAME_LENGTH:].strip(". ") or "upload"
        upload_id = secrets.token_hex(16)
        path = self.directory / upload_id / safe_name
        path.parent.mkdir()
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                yield upload_id, file
        except BaseException:
            self.delete_upload(upload_id)
            raise

    def get_path(self, upload_id: str) -> Path:
        is_valid_id = _UPLOAD_ID_PATTERN.fullmatch(upload_id)
        path = next((self.directory / upload_id).glob("[!.]*"), None) if is_valid_id else None
        if path is None:
            raise NotFoundError("There is no such upload. Upload the file again.")
        return path

    def list_older_than(self, timestamp: float) -> set[str]:
        """Return the IDs of the uploads last modified before the Unix time `timestamp`."""
        return {
            path.name
            for path in self.directory.iterdir()
            if _UPLOAD_ID_PATTERN.fullmatch(path.name) and path.stat().st_mtime < timestamp
        }

    def delete_upload(self, upload_id: str) -> None:
        shutil.rmtree(self.directory / upload_id, ignore_errors=True)


class ReviewStore:
    """The reviews in a directory. Threads and processes may share an instance or a directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().resolve()
        if self.directory.is_file():
            raise MetierError(f"--data must be a directory, but {directory} is a file.")
        self.database_path = self.directory / "reviews.sqlite"
        self.uploads = UploadStore(self.directory / "uploads")
        # Job text can be confidential, so only the owner gets access.
        for path in (self.directory, self.uploads.directory, self.directory / "reviews"):
            path.mkdir(0o700, parents=True, exist_ok=True)
        if not self.database_path.exists():
            self.database_path.touch(0o600)
        initialize_database(self.database_path)

    def create_review(self, kind: ReviewKind, name: str, settings: JsonObject) -> Review:
        """Create a review in the state `working`. `settings["uploads"]` lists the upload IDs it uses."""
        review_id = secrets.token_hex(8)
        self.get_review_directory(review_id).mkdir()
        with open_transaction(self.database_path, write=True) as connection:
            connection.execute(
                "INSERT INTO reviews (id, kind, name, created, settings) VALUES (?, ?, ?, ?, ?)",
                [review_id, kind, name, get_timestamp(), json.dumps(settings)],
            )
        return self.get_review(review_id)

    def get_review_directory(self, review_id: str) -> Path:
        return self.directory / "reviews" / review_id

    def list_reviews(self) -> list[Review]:
        """Return all reviews, newest first."""
        with open_transaction(self.database_path) as connection:
            return list(map(_parse_review, connection.execute("SELECT * FROM reviews ORDER BY rowid DESC")))

    def get_review(self, review_id: str) -> Review:
        with open_transaction(self.database_path) as connection:
            return select_review(connection, review_id)

    def get_ready_review(self, review_id: str, kind: ReviewKind | None = None) -> Review:
        """Return a review whose first job has finished. A later job may be running.

        Raises:
            NotFoundError: The review does not exist, or is not of `kind`.
            ConflictError: Its first job is running or has failed.
        """
        review = self.get_review(review_id)
        if kind not in (None, review.kind):
            raise NotFoundError(f'{review.name} is a review of kind "{review.kind}", not "{kind}".')
        if not review.summary:
            has_failed = review.state == "failed"
            raise ConflictError(review.message if has_failed else f"{review.name} is not ready yet.")
        return review

    def report_progress(self, review_id: str, fraction: float, message: str) -> None:
        """Record a job's progress. Raises `NotFoundError` for a deleted review, which cancels the job."""
        self._update_review(review_id, "progress = ?, message = ?", fraction, message)

    def mark_ready(self, review_id: str, summary: JsonObject) -> None:
        with open_transaction(self.database_path, write=True) as connection:
            set_summary(connection, review_id, summary)

    def mark_failed(self, review_id: str, message: str) -> None:
        """Record a job's error. A review that has been ready before returns to the state `ready`."""
        assignments = "state = CASE summary WHEN '{}' THEN 'failed' ELSE 'ready' END, message = ?"
        self._update_review(review_id, assignments, message)

    def mark_working(self, review_id: str, current_state: ReviewState = "ready") -> Review:
        """Change the state from `current_state` to `working`, or raise `ConflictError`.

        The items and imported decisions that a failed first job left are deleted.
        """
        statement = (
            "UPDATE reviews SET state = 'working', progress = 0, message = '' WHERE id = ? AND state = ?"
        )
        with open_transaction(self.database_path, write=True) as connection:
            is_updated = connection.execute(statement, [review_id, current_state]).rowcount
            if is_updated and current_state == "failed":
                connection.execute("DELETE FROM decisions WHERE review = ?", [review_id])
                connection.execute("DELETE FROM items WHERE review = ?", [review_id])
        review = self.get_review(review_id)
        if not is_updated:
            cause = "already has a running job" if review.state == "working" else f"is {review.state}"
            raise ConflictError(f"{review.name} {cause}.")
        return review

    def _update_review(self, review_id: str, assignments: str, *values: object) -> None:
        with open_transaction(self.database_path, write=True) as connection:
            _execute_update(connection, review_id, assignments, *values)

    def delete_review(self, review_id: str, *, only_failed: bool = False) -> None:
        """Delete a review, its decisions, and its uploads that no other review uses.

        With `only_failed`, a review in any state but `failed` is unchanged.
        """
        review = self.get_review(review_id)
        statement = "DELETE FROM reviews WHERE id = ? AND (state = 'failed' OR NOT ?)"
        with open_connection(self.database_path) as connection:
            if not connection.execute(statement, [review_id, only_failed]).rowcount:
                return
            # The deleted text would otherwise remain in the write-ahead log.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.rmtree(self.get_review_directory(review_id), ignore_errors=True)
        self._delete_unused_uploads(set(review.settings["uploads"]))

    def create_job_lock(self, review_id: str) -> FileLock:
        """Return the non-blocking lock that a running job holds. The OS releases it if the server dies."""
        return FileLock(
            self.get_review_directory(review_id) / "work.lock", blocking=False, thread_local=False
        )

    def clean_up(self) -> None:
        """Mark the jobs of a stopped server as failed, and delete expired unused uploads."""
        for review in self.list_reviews():
            if review.state == "working":
                with suppress(Timeout), self.create_job_lock(review.id):
                    self.mark_failed(
                        review.id, "The server stopped before this job finished. Start it again."
                    )
        self._delete_unused_uploads(self.uploads.list_older_than(time.time() - _UNUSED_UPLOAD_TTL_SECONDS))

    def _delete_unused_uploads(self, upload_ids: set[str]) -> None:
        used_ids = {upload_id for review in self.list_reviews() for upload_id in review.settings["uploads"]}
        for upload_id in upload_ids - used_ids:
            self.uploads.delete_upload(upload_id)


def select_review(connection: sqlite3.Connection, review_id: str) -> Review:
    """Return a review in the caller's transaction, or raise `NotFoundError`."""
    row = connection.execute("SELECT * FROM reviews WHERE id = ?", [review_id]).fetchone()
    if row is None:
        raise NotFoundError("There is no such review. It may have been deleted.")
    return _parse_review(row)


def set_summary(connection: sqlite3.Connection, review_id: str, summary: JsonObject) -> None:
    """Store a finished job's `summary` and set the state to `ready`, in the caller's transaction."""
    assignments = "state = 'ready', progress = 1, message = '', summary = ?"
    _execute_update(connection, review_id, assignments, json.dumps(summary))


def _execute_update(
    connection: sqlite3.Connection, review_id: str, assignments: str, *values: object
) -> None:
    if not connection.execute(
        f"UPDATE reviews SET {assignments} WHERE id = ?", [*values, review_id]
    ).rowcount:
        raise NotFoundError("The review was deleted.")


def _parse_review(row: sqlite3.Row) -> Review:
    return Review(
        id=row["id"],
        kind=row["kind"],
        name=row["name"],
        created=row["created"],
        settings=json.loads(row["settings"]),
        summary=json.loads(row["summary"]),
        state=row["state"],
        progress=row["progress"],
        message=row["message"],
    )
