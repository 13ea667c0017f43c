"""Exact k-nearest-neighbour search by Jaccard similarity, and the neighbours' weighted vote.

The search counts a query's intersection with every row of the pool. A frequent skill adds a dense byte
column, which vectorises, and a rare skill visits its inverted list. The pool is sorted by set size and cut
into blocks, and a block whose upper bound cannot beat the k-th neighbour is skipped. Similarities are
compared as integer fractions, so ties are exact. The top k is kept by insertion, because pruning needs the
k-th neighbour during the scan.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from metier.imputation.postings import SkillSets
from metier.numeric.compilation import compile_kernel

_BLOCK_SIZE = 64
# A skill gets a dense column if at least one row in this many has it.
_DENSE_ROW_RATIO = 48
_HASH_MULTIPLIER = 40503
_CHUNKS_PER_THREAD = 8
_VOTE_STATISTIC_COUNT = 6


class Neighbors(NamedTuple):
    """Arrays of shape (query_count, k), most similar first, padded with row -1 and similarity 0."""

    rows: np.ndarray
    similarities: np.ndarray

    @classmethod
    def create_empty(cls, query_count: int, k: int) -> Neighbors:
        """Return arrays that hold only padding."""
        return cls(np.full((query_count, k), -1, np.int32), np.zeros((query_count, k)))


class Votes(NamedTuple):
    """Arrays of shape (query_count,). A query without neighbours has code -1, and 0 elsewhere.

    Attributes:
        codes: The winning code.
        fractions: The winner's fraction of the total weight.
        margins: The winner's fraction minus the runner-up's.
        winner_similarities: Similarity of the nearest neighbour with the winning code.
        other_similarities: Similarity of the nearest neighbour with another code.
        similarity_sums: Sum of all neighbours' similarities.
        sector_fractions: Fraction of that sum from neighbours with the winning code and the query's sector.
    """

    codes: np.ndarray
    fractions: np.ndarray
    margins: np.ndarray
    winner_similarities: np.ndarray
    other_similarities: np.ndarray
    similarity_sums: np.ndarray
    sector_fractions: np.ndarray

    @classmethod
    def create_empty(cls, query_count: int) -> Votes:
        """Return the votes of queries without neighbours."""
        return cls(np.full(query_count, -1, np.int32), *np.zeros((_VOTE_STATISTIC_COUNT, query_count)))


class _PoolIndex(NamedTuple):
    """An inverted index. A position is a row's index after sorting by size; a slot is a hash table index.

    Attributes:
        rows: The pool row at each position.
        sizes: The set size at each position.
        block_min_rows: The lowest pool row of each block.
        hash_table: The skill in each slot, or -1.
        column_indices: The dense column of each slot, or -1.
        columns: uint8 array of shape (column_count, block_count * _BLOCK_SIZE).
        list_offsets: The start of each slot's inverted list in `list_positions`.
        list_positions: The concatenated inverted lists of the slots without a column.
    """

    rows: np.ndarray
    sizes: np.ndarray
    block_min_rows: np.ndarray
    hash_table: np.ndarray
    column_indices: np.ndarray
    columns: np.ndarray
    list_offsets: np.ndarray
    list_positions: np.ndarray


def find_neighbors(
    pool: SkillSets, queries: SkillSets, k: int, *, thread_count: int = 1, max_bytes: int = 2**27
) -> Neighbors:
    """Return each query's `k` rows of `pool` with the highest positive Jaccard similarity.

    Args:
        pool: The sets to search. Ties go to the lower row.
        queries: The sets to search for.
        k: Number of neighbours per query.
        thread_count: Number of threads. It does not affect the result.
        max_bytes: Limit on the size of the dense columns. It does not affect the result.
    """
    neighbors = Neighbors.create_empty(len(queries), k)
    if not len(pool.indices) or not len(queries):
        return neighbors
    sizes = pool.sizes
    rows_by_size = np.argsort(sizes, kind="stable").astype(np.int32)
    max_skill_count = min(len(pool.indices), int(pool.indices.max()) + 1)
    slot_count = 2 << max_skill_count.bit_length()
    index = _build_index(pool.offsets, pool.indices, rows_by_size, slot_count, max_bytes)
    max_intersection = min(sizes.max(), queries.sizes.max())
    count_dtype = np.uint8 if max_intersection < 2**8 else np.uint32
    chunk_count = 1 if thread_count == 1 else thread_count * _CHUNKS_PER_THREAD
    chunk_size = -(-len(queries) // chunk_count)

    def search_chunk(start: int) -> None:
        chunk = slice(start, start + chunk_size)
        offsets = queries.offsets[start : start + chunk_size + 1]
        counts = np.empty(index.columns.shape[1], count_dtype)
        _search_index(
            index, offsets, queries.indices, counts, neighbors.rows[chunk], neighbors.similarities[chunk]
        )

    if thread_count == 1:
        search_chunk(0)
    else:
        with ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(search_chunk, range(0, len(queries), chunk_size)))
    return neighbors


@compile_kernel(inline="always")
def _find_slot(hash_table: np.ndarray, skill: int) -> int:
    """Return the slot that holds `skill`, or the free slot for it, by linear probing."""
    slot = (skill * _HASH_MULTIPLIER) & (len(hash_table) - 1)
    while hash_table[slot] != skill and hash_table[slot] >= 0:
        slot = (slot + 1) & (len(hash_table) - 1)
    return slot


@compile_kernel()
def _build_index(
    offsets: np.ndarray, skills: np.ndarray, rows: np.ndarray, slot_count: int, max_bytes: int
) -> _PoolIndex:
    """Index the pool. `rows` is sorted by size, and `slot_count` is a power of 2 above the skill count."""
    block_count = -(-len(rows) // _BLOCK_SIZE)
    column_length = block_count * _BLOCK_SIZE
    hash_table = np.full(slot_count, -1, np.int32)
    frequencies = np.zeros(slot_count, np.int32)
    for skill in skills:
        slot = _find_slot(hash_table, skill)
        hash_table[slot] = skill
        frequencies[slot] += 1

    column_indices = np.full(slot_count, -1, np.int32)
    list_offsets = np.zeros(slot_count + 1, np.int64)
    column_count = 0
    entry_count = 0
    for slot in range(slot_count):
        is_frequent = frequencies[slot] * _DENSE_ROW_RATIO >= column_length
        if is_frequent and (column_count + 1) * column_length <= max_bytes:
            column_indices[slot] = column_count
            column_count += 1
        else:
            entry_count += frequencies[slot]
        list_offsets[slot + 1] = entry_count

    columns = np.zeros((column_count, column_length), np.uint8)
    list_positions = np.empty(entry_count, np.uint32)
    sizes = np.zeros(len(rows), np.int32)
    block_min_rows = np.full(block_count, len(rows), np.int32)
    for position, row in enumerate(rows):
        sizes[position] = offsets[row + 1] - offsets[row]
        block = position // _BLOCK_SIZE
        block_min_rows[block] = min(block_min_rows[block], row)
        for entry in range(offsets[row], offsets[row + 1]):
            slot = _find_slot(hash_table, skills[entry])
            if column_indices[slot] >= 0:
                columns[column_indices[slot], position] = 1
            else:
                list_positions[list_offsets[slot + 1] - frequencies[slot]] = position
                frequencies[slot] -= 1
    return _PoolIndex(
        rows, sizes, block_min_rows, hash_table, column_indices, columns, list_offsets, list_positions
    )


@compile_kernel(inline="always")
def _count_intersections(index: _PoolIndex, skills: np.ndarray, counts: np.ndarray) -> None:
    """Write the size of each position's intersection with `skills` to `counts`."""
    columns = index.columns
    list_positions = index.list_positions
    for position in range(len(counts)):
        counts[position] = 0
    for skill in skills:
        slot = _find_slot(index.hash_table, skill)
        column = index.column_indices[slot]
        if column >= 0:
            for position in range(len(counts)):
                counts[position] += columns[column, position]
        # Unsigned indices spare Numba its check for negative ones.
        for entry in range(np.uint64(index.list_offsets[slot]), np.uint64(index.list_offsets[slot + 1])):
            counts[list_positions[entry]] += 1


@compile_kernel(inline="always")
def _is_nearer(intersection: Any, union: int, row: int, other: tuple[int, int, int]) -> bool:
    """Return whether the candidate ranks before `other`, which is (intersection, union, row) too."""
    difference = intersection * other[1] - other[0] * union
    return difference > 0 or (difference == 0 and row < other[2])


@compile_kernel(error_model="numpy")
def _search_index(
    index: _PoolIndex,
    offsets: np.ndarray,
    skills: np.ndarray,
    counts: np.ndarray,
    neighbor_rows: np.ndarray,
    similarities: np.ndarray,
) -> None:
    """Fill `neighbor_rows` and `similarities`. `counts` is a scratch buffer as long as a dense column."""
    rows = index.rows
    sizes = index.sizes
    block_count = len(index.block_min_rows)
    k = neighbor_rows.shape[1]
    top = np.empty((k, 3), np.int64)  # (intersection, union, row), nearest first
    counts_by_block = counts.reshape(block_count, -1)
    block_max_counts = np.zeros(block_count, counts.dtype)
    for query in range(len(neighbor_rows)):
        query_size = offsets[query + 1] - offsets[query]
        _count_intersections(index, skills[offsets[query] : offsets[query + 1]], counts)
        for block in range(block_count):
            max_count = counts_by_block[block, 0]
            for lane in range(counts_by_block.shape[1]):
                max_count = max(max_count, counts_by_block[block, lane])
            block_max_counts[block] = max_count
        kth = (0, 1, -1)
        for rank in range(k):
            top[rank, 0], top[rank, 1], top[rank, 2] = kth
        # Start at sets of 3/4 of the query's size: similar sizes raise the pruning threshold soonest.
        first_block = 0
        while first_block < block_count - 1 and sizes[(first_block + 1) * _BLOCK_SIZE] * 4 < query_size * 3:
            first_block += 1
        for step in range(block_count):
            block = first_block + step if first_block + step < block_count else block_count - 1 - step
            intersection = np.int64(block_max_counts[block])
            min_size_sum = query_size + sizes[block * _BLOCK_SIZE]
            if not _is_nearer(intersection, min_size_sum - intersection, index.block_min_rows[block], kth):
                continue
            min_intersection = max(1, -(-kth[0] * min_size_sum // (kth[0] + kth[1])))
            for position in range(np.uint64(block * _BLOCK_SIZE), np.uint64((block + 1) * _BLOCK_SIZE)):
                intersection = np.int64(counts[position])
                if intersection < min_intersection:
                    continue
                union = query_size + sizes[position] - intersection
                row = rows[position]
                if _is_nearer(intersection, union, row, kth):
                    rank = k - 1
                    while rank and _is_nearer(
                        intersection, union, row, (top[rank - 1, 0], top[rank - 1, 1], top[rank - 1, 2])
                    ):
                        for field in range(3):
                            top[rank, field] = top[rank - 1, field]
                        rank -= 1
                    top[rank, 0], top[rank, 1], top[rank, 2] = intersection, union, row
                    kth = (top[k - 1, 0], top[k - 1, 1], top[k - 1, 2])
        for rank in range(k):
            neighbor_rows[query, rank] = top[rank, 2]
            similarities[query, rank] = top[rank, 0] / top[rank, 1]


def reorder_for_rescue(neighbors: Neighbors) -> Neighbors:
    """Return the first k of k + 1 `neighbors` in the order in which skillviz's rescue pass sums their votes.

    That is by row, unless neighbours k and k + 1 tie, in which case it is by similarity.
    """
    rows = neighbors.rows[:, :-1]
    similarities = neighbors.similarities[:, :-1]
    next_similarities = neighbors.similarities[:, -1]
    is_tied = (next_similarities > 0) & (next_similarities == similarities[:, -1])
    order = np.argsort(rows, axis=1)
    order[is_tied] = np.arange(rows.shape[1])
    return Neighbors(np.take_along_axis(rows, order, 1), np.take_along_axis(similarities, order, 1))


def compute_votes(
    neighbors: Neighbors, codes: np.ndarray, sectors: np.ndarray, query_sectors: np.ndarray, boost: float
) -> Votes:
    """Sum each code's weights in neighbour order. Ties go to the code that comes first, as in skillviz.

    Args:
        neighbors: The voters. A neighbour's weight is its similarity.
        codes: The code of each row that `neighbors.rows` can index.
        sectors: The sector of each such row. Sector -1 matches no sector.
        query_sectors: The sector of each query.
        boost: Factor on the weight of a neighbour in the query's sector.
    """
    rows, similarities = map(np.ascontiguousarray, neighbors)
    code_count = codes.max(initial=0) + 1
    winners, statistics = _sum_votes(rows, similarities, codes, sectors, query_sectors, boost, code_count)
    return Votes(winners, *statistics)


@compile_kernel()
def _sum_votes(
    rows: np.ndarray,
    similarities: np.ndarray,
    codes: np.ndarray,
    sectors: np.ndarray,
    query_sectors: np.ndarray,
    boost: float,
    code_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Votes.codes`, and the other fields of `Votes` as the rows of one array."""
    k = rows.shape[1]
    winners = np.full(len(rows), -1, np.int32)
    statistics = np.zeros((_VOTE_STATISTIC_COUNT, len(rows)))
    code_weights = np.zeros(code_count)
    neighbor_codes = np.empty(k, np.int32)
    is_same_sector = np.empty(k, np.bool_)
    for query, sector in enumerate(query_sectors):
        total_weight = 0.0
        for rank in range(k):
            row = rows[query, rank]
            neighbor_codes[rank] = codes[row] if row >= 0 else -1
            if row >= 0:
                is_same_sector[rank] = sector >= 0 and sectors[row] == sector
                weight = similarities[query, rank] * (boost if is_same_sector[rank] else 1.0)
                code_weights[neighbor_codes[rank]] += weight
                total_weight += weight
        if total_weight == 0:
            continue
        best_weight = second_weight = 0.0
        for code in neighbor_codes:
            if code >= 0:
                second_weight = max(second_weight, min(best_weight, code_weights[code]))
                if code_weights[code] > best_weight:
                    winners[query] = code
                    best_weight = code_weights[code]
                code_weights[code] = 0
        winner_similarity = other_similarity = similarity_sum = sector_sum = 0.0
        for rank in range(k):
            similarity = similarities[query, rank]
            similarity_sum += similarity
            if neighbor_codes[rank] == winners[query]:
                winner_similarity = max(winner_similarity, similarity)
                if is_same_sector[rank]:
                    sector_sum += similarity
            else:
                other_similarity = max(other_similarity, similarity)
        statistics[0, query] = best_weight / total_weight
        statistics[1, query] = (best_weight - second_weight) / total_weight
        statistics[2, query] = winner_similarity
        statistics[3, query] = other_similarity
        statistics[4, query] = similarity_sum
        statistics[5, query] = sector_sum / similarity_sum
    return winners, statistics
