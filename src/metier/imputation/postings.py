"""Postings as integer arrays: label encoding, skill sets, and counts by group and code.

A group, code, sector or skill is an index into an array of sorted names, and -1 if it is missing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from metier.numeric.compilation import compile_kernel
from metier.tables import cast_to_text

# P(code | group) = (count + _CODE_PSEUDOCOUNT) / (group size + _GROUP_PSEUDOCOUNT)
_CODE_PSEUDOCOUNT = 0.25
_GROUP_PSEUDOCOUNT = 1


class LabelEncoder:
    """Encodes a column that arrives in batches, normalising each distinct value only once."""

    def __init__(self) -> None:
        self._dtype = pl.Categorical(pl.Categories.random())
        self._batches: list[pl.Series] = [pl.Series(dtype=self._dtype)]

    def add_batch(self, cells: pl.Series) -> LabelEncoder:
        """Append `cells` as text, and return the encoder."""
        self._batches.append(cast_to_text(cells).cast(self._dtype))
        return self

    def encode_batches(self, normalize: Callable[[pl.Series], pl.Series]) -> tuple[np.ndarray, pl.Series]:
        """Encode all batches.

        Args:
            normalize: Maps distinct texts to names, or to null for a missing value. It also receives null.

        Returns:
            Each cell's int32 index into the names, or -1, and the sorted distinct names.
        """
        categories = pl.concat(self._batches).unique().drop_nulls()
        names = normalize(categories.cast(pl.String).extend_constant(None, 1))
        category_ids = categories.to_physical().to_numpy()
        null_id = int(category_ids.max(initial=0)) + 1
        ranks = names.rank("dense").fill_null(0).cast(pl.Int32).to_numpy()
        index_by_id = np.zeros(null_id + 1, np.int32)
        index_by_id[np.append(category_ids, null_id)] = ranks - 1
        indices = [index_by_id[batch.to_physical().fill_null(null_id).to_numpy()] for batch in self._batches]
        return np.concatenate(indices), names.drop_nulls().unique().sort()


def encode_column(
    cells: pl.Series, normalize: Callable[[pl.Series], pl.Series]
) -> tuple[np.ndarray, pl.Series]:
    """Return `LabelEncoder.encode_batches(normalize)` for the single batch `cells`."""
    return LabelEncoder().add_batch(cells).encode_batches(normalize)


def find_indices(cells: pl.Series, names: pl.Series) -> np.ndarray:
    """Return each cell's int32 index in `names`, or -1 if it is absent."""
    indices = np.arange(len(names), dtype=np.int32)
    return cells.replace_strict(names, indices, default=-1, return_dtype=pl.Int32).to_numpy(writable=True)


def count_indices(indices: np.ndarray, name_count: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the frequency, or the summed integer `weights`, of each index below `name_count`, without -1."""
    return np.bincount(indices + 1, weights, name_count + 1)[1:].astype(np.int64)


@dataclass(frozen=True)
class SkillSets:
    """A set of skills for each row, in CSR layout: row r has `indices[offsets[r] : offsets[r + 1]]`.

    Attributes:
        offsets: int64 array of shape (row_count + 1,).
        indices: int32 skill indices, distinct within a row.
    """

    offsets: np.ndarray
    indices: np.ndarray

    @classmethod
    def from_pairs(cls, rows: np.ndarray, skills: np.ndarray, row_count: int) -> SkillSets:
        """Build the sets from (row, skill) pairs in any order. A pair with a negative index is skipped."""
        return cls(*_pack_pairs(np.asarray(rows, np.int32), np.asarray(skills, np.int32), row_count))

    @classmethod
    def create_empty(cls, row_count: int) -> SkillSets:
        """Return `row_count` empty sets."""
        return cls(np.zeros(row_count + 1, np.int64), np.zeros(0, np.int32))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def sizes(self) -> np.ndarray:
        """The number of skills of each row."""
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> SkillSets:
        """Return the sets at the indices `rows`."""
        return SkillSets(*_take_rows(self.offsets, self.indices, np.asarray(rows, np.int64)))

    def compute_hashes(self) -> np.ndarray:
        """Return an order-independent uint64 hash of each set: the sum of a random value per skill."""
        skill_count = self.indices.max(initial=0) + 1
        skill_hashes = np.random.default_rng(0).integers(0, 2**64, skill_count, np.uint64)
        prefix_sums = np.zeros(len(self.indices) + 1, np.uint64)
        np.cumsum(skill_hashes[self.indices], out=prefix_sums[1:])
        return np.diff(prefix_sums[self.offsets])

    def to_matrix(self, skill_count: int) -> Any:
        """Return a binary SciPy CSR array of shape (row_count, skill_count)."""
        from scipy.sparse import csr_array

        return csr_array((np.ones(len(self.indices)), self.indices, self.offsets), (len(self), skill_count))


@compile_kernel()
def _pack_pairs(rows: np.ndarray, skills: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Counting-sort the pairs by row, then drop each row's duplicate skills in place."""
    cursors = np.zeros(row_count + 1, np.int64)
    skill_count = 0
    for pair in range(len(rows)):
        if rows[pair] >= 0 and skills[pair] >= 0:
            cursors[rows[pair] + 1] += 1
            skill_count = max(skill_count, skills[pair] + 1)
    for row in range(row_count):
        cursors[row + 1] += cursors[row]
    indices = np.empty(cursors[row_count], np.int32)
    for pair in range(len(rows)):
        if rows[pair] >= 0 and skills[pair] >= 0:
            indices[cursors[rows[pair]]] = skills[pair]
            cursors[rows[pair]] += 1
    # Each cursor now points to the end of its row.
    offsets = np.zeros(row_count + 1, np.int64)
    last_row_number = np.zeros(skill_count, np.int64)
    entry_count = 0
    for row in range(row_count):
        for entry in range(cursors[row - 1] if row else 0, cursors[row]):
            skill = indices[entry]
            if last_row_number[skill] != row + 1:
                last_row_number[skill] = row + 1
                indices[entry_count] = skill
                entry_count += 1
        offsets[row + 1] = entry_count
    return offsets, indices[:entry_count]


@compile_kernel()
def _take_rows(offsets: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_offsets = np.zeros(len(rows) + 1, np.int64)
    for new_row, row in enumerate(rows):
        new_offsets[new_row + 1] = new_offsets[new_row] + offsets[row + 1] - offsets[row]
    new_indices = np.empty(new_offsets[-1], np.int32)
    for new_row, row in enumerate(rows):
        for entry in range(offsets[row + 1] - offsets[row]):
            new_indices[new_offsets[new_row] + entry] = indices[offsets[row] + entry]
    return new_offsets, new_indices


class GroupCodeCounts:
    """The frequency of each code in each group, among labelled rows.

    The arrays have shape (group_count + 1,). Their last element serves group -1, which has no rows.

    Attributes:
        pairs: A row for each `group` and `code`, with its number of `postings`, most frequent code first.
        candidate_counts: Number of distinct codes in each group.
        group_sizes: Number of postings in each group.
        modal_codes: The most frequent code of each group, or -1.
    """

    def __init__(
        self,
        groups: np.ndarray,
        codes: np.ndarray,
        input_indices: np.ndarray,
        group_count: int,
        posting_counts: np.ndarray | int = 1,
    ) -> None:
        """Count the rows.

        Args:
            groups: Each row's group.
            codes: Each row's code.
            input_indices: Each row's index in the input. The lowest breaks a tie for the modal code.
            group_count: Number of groups.
            posting_counts: Number of postings that each row represents.
        """
        rows = pl.DataFrame({"group": groups, "code": codes, "input_index": input_indices})
        self.pairs = (
            rows.with_columns(postings=pl.lit(posting_counts, pl.Int64))
            .filter(pl.col("group") >= 0)
            .group_by("group", "code")
            .agg(pl.col("postings").sum(), pl.col("input_index").min())
            .sort("group", "postings", "input_index", descending=[False, True, False])
        )
        pair_groups = self.pairs["group"].to_numpy()
        pair_codes = self.pairs["code"].to_numpy()
        pair_counts = self.pairs["postings"].to_numpy()
        self.candidate_counts = np.bincount(pair_groups, minlength=group_count + 1)
        self.group_sizes = np.bincount(pair_groups, pair_counts, group_count + 1)
        self.modal_codes = np.full(group_count + 1, -1, np.int32)
        labelled_groups, first_pairs = np.unique(pair_groups, return_index=True)
        self.modal_codes[labelled_groups] = pair_codes[first_pairs]
        keys = _pack_keys(pair_groups, pair_codes)
        order = np.argsort(keys)
        # The sentinel keeps every result of searchsorted within bounds.
        self._keys = np.append(keys[order], np.iinfo(np.int64).max)
        self._counts = np.append(pair_counts[order], 0)

    def estimate_code_priors(self, groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the additively smoothed P(code | group) for each pair of `groups` and `codes`."""
        keys = _pack_keys(groups, codes)
        indices = np.searchsorted(self._keys, keys)
        counts = np.where(self._keys[indices] == keys, self._counts[indices], 0)
        return (counts + _CODE_PSEUDOCOUNT) / (self.group_sizes[groups] + _GROUP_PSEUDOCOUNT)


def _pack_keys(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return groups.astype(np.int64) * 2**32 + codes


@dataclass(frozen=True, kw_only=True)
class Postings:
    """One row per id, in the ids' byte order, which breaks ties between neighbours.

    Attributes:
        table: `id` in its input type, and any of `title`, `description`, `employer` and `date`.
        input_indices: Each row's index in the input.
        groups: Each row's index into `group_names`, or -1.
        codes: Each row's index into `code_names`, or -1 if it is unlabelled.
        sectors: Each row's sector index, or -1.
        skills: Each row's indices into `skill_names`.
        columns: The input's column name for each role that was read.
        text_columns: The columns that `skills` were extracted from, if any.
        warnings: Messages about the input.
    """

    table: pl.DataFrame
    input_indices: np.ndarray
    groups: np.ndarray
    codes: np.ndarray
    sectors: np.ndarray
    skills: SkillSets
    group_names: pl.Series
    code_names: pl.Series
    skill_names: pl.Series
    columns: dict[str, str]
    warnings: list[str]
    text_columns: Sequence[str] = ()

    @property
    def labelled_rows(self) -> np.ndarray:
        return np.flatnonzero(self.codes >= 0)

    @property
    def unlabelled_rows(self) -> np.ndarray:
        return np.flatnonzero(self.codes < 0)

    def count_codes(self, rows: np.ndarray) -> GroupCodeCounts:
        """Count the codes of the labelled `rows` by group."""
        group_count = len(self.group_names)
        return GroupCodeCounts(self.groups[rows], self.codes[rows], self.input_indices[rows], group_count)

    def count_skills(self, rows: np.ndarray, classes: np.ndarray, class_count: int) -> Any:
        """Count how many `rows` of each class have each skill.

        Args:
            rows: Row indices.
            classes: The class of each of `rows`, from 0 to `class_count` - 1.
            class_count: Number of classes.

        Returns:
            A SciPy CSR array of shape (class_count, skill_count).
        """
        from scipy.sparse import csr_array

        coordinates = (classes, np.arange(len(rows)))
        membership = csr_array((np.ones(len(rows)), coordinates), (class_count, len(rows)))
        return membership @ self.skills.take(rows).to_matrix(len(self.skill_names))
