"""A review's items, their append-only decision history, and their assignment to reviewers."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from threading import Lock
from typing import NamedTuple

from metier.review.database import open_transaction
from metier.review.records import ConflictError, Decision, Item, JsonObject, NotFoundError, ReviewProgress
from metier.review.store import ReviewStore, get_timestamp, select_review, set_summary

_LEASE_SECONDS = 300
_SEARCHED_FIELDS = ("code", "title", "description", "context", "verdict")


@dataclass(frozen=True)
class ReviewQueue:
    """The items of one review, numbered from 1."""

    store: ReviewStore
    review_id: str

    def upsert_items(self, items: Iterable[tuple[int, int, str]]) -> None:
        """Insert (number, row count, JSON content) tuples. An existing item only changes its content."""
        parameters = [(self.review_id, *item) for item in items]
        with open_transaction(self.store.database_path, write=True) as connection:
            connection.executemany(
                "INSERT INTO items (review, number, position, rows, content) VALUES (?1, ?2, ?2, ?3, ?4) "
                "ON CONFLICT (review, number) DO UPDATE SET content = excluded.content",
                parameters,
            )

    def reorder_items(
        self, unsure_numbers: Sequence[int], confident_numbers: Collection[int], summary: JsonObject
    ) -> None:
        """Apply a new round of coding to the items, and mark the review as ready, atomically.

        A decided item is updated too, because an undo makes it pending again.

        Args:
            unsure_numbers: The items to keep in the queue or return to it, in their new order.
            confident_numbers: The items to remove from the queue.
            summary: The review's summary. The item counts are added to its `learning` entry.
        """
        update = "UPDATE items SET is_recoded = ?, position = ? WHERE review = ? AND number = ?"
        count = (
            "SELECT count(*) FILTER (WHERE NOT is_done AND NOT is_recoded), coalesce(sum(is_recoded), 0), "
            "coalesce(sum(is_recoded * rows), 0) FROM items WHERE review = ?"
        )
        parameters = [
            (False, index, self.review_id, number) for index, number in enumerate(unsure_numbers, 1)
        ]
        parameters += [(True, 0, self.review_id, number) for number in confident_numbers]
        with open_transaction(self.store.database_path, write=True) as connection:
            pending_before, _, _ = connection.execute(count, [self.review_id]).fetchone()
            connection.executemany(update, parameters)
            pending_after, items, rows = connection.execute(count, [self.review_id]).fetchone()
            counts = {
                "pending_before": pending_before,
                "pending_after": pending_after,
                "recoded_items": items,
                "recoded_rows": rows,
            }
            set_summary(connection, self.review_id, summary | {"learning": summary["learning"] | counts})

    def get_progress(self) -> ReviewProgress:
        # The summary has the totals, because counting every item on each request would be slow.
        query = (
            "SELECT count(*), total(rows), total(is_recoded), total(is_recoded * rows) FROM items "
            "WHERE review = ? AND is_done = 1"
        )
        with open_transaction(self.store.database_path) as connection:
            counts = connection.execute(query, [self.review_id]).fetchone()
            summary = select_review(connection, self.review_id).summary
        items_done, rows_done, recoded_items_done, recoded_rows_done = map(int, counts)
        learning = summary.get("learning", {})
        items = summary.get("items", 0) - learning.get("recoded_items", 0) + recoded_items_done
        rows = summary.get("item_rows", 0) - learning.get("recoded_rows", 0) + recoded_rows_done
        return ReviewProgress(items, items_done, rows, rows_done)

    def get_item(self, number: int) -> Item:
        with open_transaction(self.store.database_path) as connection:
            return self._select_item(connection, number)

    def find_next_pending(self, after: int = 0, leased: Collection[int] = ()) -> Item | None:
        """Return the first pending item that follows the item numbered `after`, wrapping round at the end.

        An item whose number is in `leased` is returned only if no other is pending.
        """
        position_query = "SELECT coalesce(max(position), 0) FROM items WHERE review = ? AND number = ?"
        query = (
            "SELECT number FROM items WHERE review = ? AND is_done = 0 AND is_recoded = 0 AND position > ? "
            "ORDER BY position LIMIT ?"
        )
        with open_transaction(self.store.database_path) as connection:
            (position,) = connection.execute(position_query, [self.review_id, after]).fetchone()
            numbers = [
                number
                for start in (position, 0)
                for (number,) in connection.execute(query, [self.review_id, start, len(leased) + 1])
            ]
            if not numbers:
                return None
            unleased_numbers = (number for number in numbers if number not in leased)
            return self._select_item(connection, next(unleased_numbers, numbers[0]))

    def list_decided_items(self, limit: int | None = None, offset: int = 0, search: str = "") -> list[Item]:
        """Return the items that have a decision, most recent first.

        Args:
            limit: The maximum number of items, or None for all.
            offset: The number of matching items to skip.
            search: Words that must all occur in the item's text, its verdict or the reviewer's name.
        """
        query = (
            "SELECT * FROM decisions CROSS JOIN items ON items.review = decisions.review AND number = item "
            "WHERE decisions.review = ? AND decision = id ORDER BY id DESC"
        )
        words = search.casefold().split()
        with open_transaction(self.store.database_path) as connection:
            items = map(_parse_item, connection.execute(query, [self.review_id]))
            matches = (item for item in items if not words or _contains_words(item, words))
            return list(islice(islice(matches, offset, None), limit))

    def list_decisions(self) -> list[Decision]:
        """Return all decisions in chronological order, including replaced and undone ones."""
        query = "SELECT * FROM decisions WHERE review = ? ORDER BY id"
        with open_transaction(self.store.database_path) as connection:
            return list(map(_parse_decision, connection.execute(query, [self.review_id])))

    def save_decision(
        self,
        number: int,
        verdict: JsonObject,
        *,
        version: int,
        reviewer: str,
        model: str,
        is_done: bool = True,
    ) -> Item:
        """Record a verdict and return the updated item.

        Args:
            version: The item version that the reviewer saw.
            model: The model whose proposal the reviewer saw.
            is_done: Whether the verdict removes the item from the pending items.

        Raises:
            ConflictError: The item is no longer at `version`.
        """
        with open_transaction(self.store.database_path, write=True) as connection:
            item = self._select_item(connection, number)
            if item.version != version:
                message = "This item changed after you opened it, so your decision was not saved."
                if item.decision:
                    message += f" Its current decision is by {item.decision.reviewer}."
                raise ConflictError(message)
            return self._insert_decision(connection, number, verdict, is_done, reviewer, model)

    def import_decisions(self, verdicts: Iterable[tuple[int, JsonObject, bool]], reviewer: str) -> None:
        """Record (number, verdict, is_done) tuples in one transaction, with no model."""
        with open_transaction(self.store.database_path, write=True) as connection:
            for number, verdict, is_done in verdicts:
                self._insert_decision(connection, number, verdict, is_done, reviewer, model="")

    def undo_decision(self, reviewer: str) -> Item:
        """Revert the most recent decision of `reviewer`, and return its item.

        Raises:
            NotFoundError: The reviewer has no decision to undo.
            ConflictError: Another decision has replaced it. The next call undoes the one before it.
        """
        with open_transaction(self.store.database_path, write=True) as connection:
            decision = connection.execute(
                "SELECT * FROM decisions WHERE review = ? AND reviewer = ? AND can_undo "
                "ORDER BY id DESC LIMIT 1",
                [self.review_id, reviewer],
            ).fetchone()
            if decision is None:
                raise NotFoundError("You have nothing to undo.")
            number = decision["item"]
            (current_id,) = connection.execute(
                "SELECT decision FROM items WHERE review = ? AND number = ?", [self.review_id, number]
            ).fetchone()
            is_current = current_id == decision["id"]
            connection.execute(
                "UPDATE decisions SET can_undo = 0, undone_at = ? WHERE id = ?",
                [get_timestamp() if is_current else None, decision["id"]],
            )
            if is_current:
                return self._set_current_decision(connection, number, decision["replaces"])
        # Raised after the commit, so that can_undo stays cleared.
        raise ConflictError(f"Another reviewer has since decided item {number}, so it was not changed.")

    def _select_item(self, connection: sqlite3.Connection, number: int) -> Item:
        row = connection.execute(
            "SELECT * FROM items LEFT JOIN decisions ON id = decision WHERE items.review = ? AND number = ?",
            [self.review_id, number],
        ).fetchone()
        if row is None:
            raise NotFoundError(f"The review has no item {number}.")
        return _parse_item(row)

    def _insert_decision(
        self,
        connection: sqlite3.Connection,
        number: int,
        verdict: JsonObject,
        is_done: bool,
        reviewer: str,
        model: str,
    ) -> Item:
        cursor = connection.execute(
            "INSERT INTO decisions (review, item, verdict, settles, reviewer, decided_at, model, replaces) "
            "SELECT review, number, ?, ?, ?, ?, ?, decision FROM items WHERE review = ? AND number = ?",
            [json.dumps(verdict), is_done, reviewer, get_timestamp(), model, self.review_id, number],
        )
        return self._set_current_decision(connection, number, cursor.lastrowid)

    def _set_current_decision(
        self, connection: sqlite3.Connection, number: int, decision_id: int | None
    ) -> Item:
        connection.execute(
            "UPDATE items SET decision = :decision, version = version + 1, "
            "is_done = coalesce((SELECT settles FROM decisions WHERE id = :decision), 0) "
            "WHERE review = :review AND number = :number",
            {"decision": decision_id, "review": self.review_id, "number": number},
        )
        return self._select_item(connection, number)


class _Lease(NamedTuple):
    item_number: int
    expires_at: float


class LeaseManager:
    """Assigns different items to concurrent reviewers. Leases are advisory: versions prevent lost updates."""

    def __init__(self) -> None:
        # Keyed by (review ID, reviewer).
        self._leases: dict[tuple[str, str], _Lease] = {}
        self._lock = Lock()

    def acquire_next_item(self, reviewer: str, queue: ReviewQueue, after: int = 0) -> Item | None:
        """Release the reviewer's lease, and lease the pending item that follows the item numbered `after`."""
        with self._lock:
            now = time.monotonic()
            self._leases = {key: lease for key, lease in self._leases.items() if lease.expires_at > now}
            self._leases.pop((queue.review_id, reviewer), None)
            leased_numbers = {
                lease.item_number
                for (review_id, _), lease in self._leases.items()
                if review_id == queue.review_id
            }
            item = queue.find_next_pending(after, leased_numbers)
            if item:
                self._leases[queue.review_id, reviewer] = _Lease(item.number, now + _LEASE_SECONDS)
            return item


def _contains_words(item: Item, words: Sequence[str]) -> bool:
    assert item.decision
    verdict = item.decision.verdict
    records = [item.content, verdict, *verdict.get("links", ())]
    values = [record.get(name) or "" for record in records for name in _SEARCHED_FIELDS]
    status = "no_match" if verdict.get("no_match") else verdict.get("status", "")
    text = " ".join([*values, status.replace("_", " "), item.decision.reviewer]).casefold()
    return all(word in text for word in words)


def _parse_item(row: sqlite3.Row) -> Item:
    decision = None if row["decision"] is None else _parse_decision(row)
    content = json.loads(row["content"])
    return Item(row["number"], row["rows"], content, row["version"], bool(row["is_done"]), decision)


def _parse_decision(row: sqlite3.Row) -> Decision:
    verdict = json.loads(row["verdict"])
    return Decision(row["item"], verdict, row["reviewer"], row["decided_at"], row["model"], row["undone_at"])
