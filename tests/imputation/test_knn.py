import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier.imputation.knn import Neighbors, compute_votes, find_neighbors, reorder_for_rescue
from metier.imputation.postings import SkillSets
from metier.imputation.sampling import subsample_rows


def build_skill_sets(sets):
    rows = [row for row, skills in enumerate(sets) for _ in skills]
    return SkillSets.from_pairs(rows, [skill for skills in sets for skill in skills], len(sets))


def assert_matches_brute_force(pool, queries, k, **options):
    neighbors = find_neighbors(build_skill_sets(pool), build_skill_sets(queries), k, **options)
    for query, rows, similarities in zip(map(set, queries), *neighbors, strict=True):
        scored = [(-len(query & {*s}) / len(query | {*s}), row) for row, s in enumerate(pool) if query & {*s}]
        assert list(zip(-similarities, rows, strict=True)) == (sorted(scored) + [(0, -1)] * k)[:k]


sets = st.lists(st.lists(st.integers(0, 9) | st.integers(0, 10**5), max_size=8), max_size=30)


@given(sets, sets, st.integers(1, 9))
def test_small_pools_match_brute_force(pool, queries, k):
    assert_matches_brute_force(pool, queries, k)


@given(
    seed=st.integers(0, 10**6),
    row_count=st.integers(60, 700),
    skill_count=st.sampled_from([4, 30, 2000]),
    k=st.integers(1, 80),
    thread_count=st.integers(1, 3),
    max_bytes=st.sampled_from([0, 1500, 2**20]),
)
def test_pools_of_many_blocks_match_brute_force(seed, row_count, skill_count, k, thread_count, max_bytes):
    rng = np.random.default_rng(seed)
    skill_lists = [
        (rng.random(rng.geometric(0.2) - 1) ** 3 * skill_count).astype(int).tolist() for _ in range(row_count)
    ]
    assert_matches_brute_force(
        skill_lists[12:], skill_lists[:12], k, thread_count=thread_count, max_bytes=max_bytes
    )


def test_intersections_above_255_do_not_overflow():
    assert_matches_brute_force([range(256), range(700), range(3)], [range(256), range(600)], 2)


@pytest.mark.parametrize(
    ("size", "max_count", "expected"),
    [(10, 4, [0, 3, 6, 9]), (5, 1, [0]), (3, 3, [0, 1, 2]), (3, None, [0, 1, 2]), (6, 2, [0, 5])],
)
def test_the_stride_keeps_evenly_spaced_rows(size, max_count, expected):
    assert subsample_rows(np.arange(size), max_count).tolist() == expected


def test_the_stride_uses_floating_point_rounding():
    # Exact arithmetic gives 11 * 30 // 22 = 15.
    assert subsample_rows(np.arange(31), 23)[11] == 14


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 1), st.integers(1, 4)), min_size=1, max_size=9),
    st.integers(-1, 1),
    st.sampled_from([0.5, 1.0, 3.0]),
)
def test_the_vote_is_the_plain_weighted_one_and_the_first_code_wins_a_tie(voters, sector, boost):
    sums = {}
    for code, other, quarters in voters:
        sums[code] = sums.get(code, 0) + quarters / 4 * (boost if other == sector >= 0 else 1)
    codes, sectors, quarters = np.array(voters, np.int32).T.copy()
    neighbors = Neighbors(np.array([[*range(len(voters)), -1]], np.int32), np.array([[*quarters / 4, 0]]))
    votes = compute_votes(neighbors, codes, sectors, np.array([sector], np.int32), boost)
    first, second, *_ = sorted([*sums.values(), 0], reverse=True)
    assert votes.codes[0] == max(sums, key=sums.get)
    assert votes.fractions[0] == first / sum(sums.values())
    assert votes.margins[0] == (first - second) / sum(sums.values())


def test_a_rescue_votes_in_pool_order_unless_the_next_neighbor_ties():
    neighbors = Neighbors(np.array([[5, 2, 7], [5, 2, 7]]), np.array([[0.9, 0.5, 0.4], [0.9, 0.5, 0.5]]))
    assert reorder_for_rescue(neighbors).rows.tolist() == [[2, 5], [5, 2]]
