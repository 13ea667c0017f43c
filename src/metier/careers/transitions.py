"""Reading observed moves between occupations, in the codes of the survey that recorded them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from metier.careers.graph import MAX_OCCUPATIONS
from metier.careers.input_table import DESTINATION_NAMES, ORIGIN_NAMES, InputTable
from metier.errors import MetierError, format_items
from metier.formatting import format_count
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.taxonomy import Taxonomy

_COUNT_NAMES = ("share of moves", "moves", "count", "transitions", "flow", "people", "weight", "n", "share")
_NON_COUNT_NAME = r"(?i)(?<![a-z])(id|year|month|quarter|date|wave|age|code)(?![a-z])"

# The indices of the occupations that each code covers.
type _Members = dict[str, list[int]]


@dataclass(frozen=True)
class TransitionSource:
    """The user's input. The optional fields are keyword arguments of `Careers.learn` and `evaluate`.

    Attributes:
        table: A file or frame with `origin`, `destination` and, unless each row is one move, a count.
        mapping: A file or frame that links the survey's codes to the taxonomy's.
        origins: A file or frame with each `origin` and its `split`.
        count: The name of the count column.
        decimal: The decimal mark of the counts.
    """

    table: Any
    mapping: Any = None
    origins: Any = None
    count: str | None = None
    decimal: str | None = None


@dataclass(frozen=True, eq=False)
class ObservedTransitions:
    """Observed moves, aggregated by the survey's codes.

    Attributes:
        codes: The survey's codes.
        membership: 1 where a code covers an occupation. Shape (code_count, occupation_count).
        fractions: The fraction of each origin's moves to each destination. Shape (code_count, code_count).
            A row sums to less than 1 if some moves go to codes that cover no occupation.
        origin_counts: The number of moves from each code.
        splits: Each code's split, or "" if it is not listed. None if the user gave no splits.
        notes: Assumptions to report to the user.
    """

    codes: list[str]
    membership: np.ndarray
    fractions: np.ndarray
    origin_counts: np.ndarray
    splits: np.ndarray | None
    notes: list[str]

    def select_origins(self, split: str) -> np.ndarray:
        """Return the indices of the origins with moves in `split`, or of all if there are no splits."""
        has_moves = self.fractions.any(axis=1)
        origins = np.flatnonzero(has_moves if self.splits is None else has_moves & (self.splits == split))
        if not len(origins):
            raise MetierError(f"No {split} origin has a move to a known occupation.")
        return origins

    def aggregate_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return, for each pair of codes, the mean of the (source, target) `scores` of their occupations."""
        return self.averaging_matrix @ scores @ self.averaging_matrix.T

    @property
    def averaging_matrix(self) -> np.ndarray:
        """`membership` with rows that sum to 1."""
        return self.membership / self.membership.sum(axis=1, keepdims=True)

    def build_summation_matrix(self, family_sizes: np.ndarray) -> np.ndarray:
        """Return (occupation_count, code_count) weights that sum values by code, counting a family once."""
        return (self.membership / family_sizes / np.maximum(self.membership.sum(axis=0), 1)).T


def read_transitions(
    source: TransitionSource, taxonomy: Taxonomy, occupation_codes: list[str]
) -> ObservedTransitions:
    """Read and validate observed moves. Rows whose origin is their destination are ignored.

    Args:
        source: The user's tables and options.
        taxonomy: The taxonomy that the codes, or those of `source.mapping`, belong to.
        occupation_codes: The model's occupations, in matrix order.
    """
    table = InputTable.read(source.table, "moves", (*ORIGIN_NAMES, *DESTINATION_NAMES))
    moves, notes = _extract_moves(table, source)
    values = pl.concat([moves["origin"], moves["destination"]]).unique().sort()
    node_members: _Members = defaultdict(list)
    node_codes = taxonomy.nodes["code"].to_list()
    for index, code in enumerate(occupation_codes):
        # One ancestor per level: an ESCO occupation does not cover the occupations nested in it.
        for node in set(taxonomy.ancestors[:, taxonomy.get_node_index(code)].tolist()):
            node_members[node_codes[node]].append(index)
    resolver = CodeResolver.from_taxonomy(taxonomy)
    if source.mapping is None:
        codes_by_value = _resolve_values(values, resolver)
        members = _select_members(set(codes_by_value.values()), node_members, taxonomy, occupation_codes)
    else:
        members = _read_mapped_members(source.mapping, values, resolver, node_members)
        codes_by_value = _resolve_values(values, CodeResolver(members))
    unknown_values = [value for value, code in codes_by_value.items() if code not in members]
    if len(unknown_values) * 2 > len(values):
        raise MetierError(
            f"Most codes in {table.name} match no occupation of {taxonomy.name}: "
            f"{format_items(unknown_values)}. Link them to its codes with `mapping`."
        )
    if unknown_values:
        notes.append(
            f"{len(unknown_values):,} of {len(values):,} codes stand for no occupation with a profile, and "
            f"moves to them count as missed: {format_items(unknown_values, 5)}."
        )
    if len(members) > MAX_OCCUPATIONS:
        raise MetierError(f"{table.name} has {len(members):,} codes, and the limit is {MAX_OCCUPATIONS:,}.")
    codes = sorted(members)
    membership = np.zeros((len(codes), len(occupation_codes)), np.float32)
    for row, code in zip(membership, codes, strict=True):
        row[members[code]] = 1
    moves = moves.with_columns(pl.col("origin", "destination").replace_strict(codes_by_value))
    splits = None if source.origins is None else _read_splits(source.origins, codes)
    moves = moves.filter(pl.col("origin") != pl.col("destination"))
    totals = dict(moves.group_by("origin").agg(pl.col("count").sum()).rows())
    origin_counts = np.array([totals.get(code, 0) for code in codes], np.float32)
    return ObservedTransitions(
        codes, membership, _compute_fractions(moves, codes), origin_counts, splits, notes
    )


def _resolve_values(values: pl.Series, resolver: CodeResolver) -> dict[str, str]:
    """Map each value to its code, or to itself if it has none."""
    return {value: resolution.code or value for value, resolution in resolver.resolve_column(values).items()}


def _compute_fractions(moves: pl.DataFrame, codes: list[str]) -> np.ndarray:
    """Return `ObservedTransitions.fractions` from the `origin`, `destination` and `count` of `moves`."""
    indices = pl.col("origin", "destination").replace_strict(
        codes, range(len(codes)), default=None, return_dtype=pl.Int64
    )
    moves = (
        moves.with_columns(fraction=pl.col("count") / pl.col("count").sum().over("origin"))
        .with_columns(indices)
        .drop_nulls()
    )
    fractions = np.zeros((len(codes), len(codes)))
    pair_indices = (moves["origin"].to_numpy(), moves["destination"].to_numpy())
    np.add.at(fractions, pair_indices, moves["fraction"].to_numpy())
    return fractions


def _extract_moves(table: InputTable, source: TransitionSource) -> tuple[pl.DataFrame, list[str]]:
    """Return the `origin`, `destination` and positive `count` of the rows, and notes for the user."""
    moves = table.select_columns({"origin": ORIGIN_NAMES, "destination": DESTINATION_NAMES})
    column = table.require_column([source.count]) if source.count else table.find_column(_COUNT_NAMES)
    if column is None:
        _check_rows_are_single_moves(table, moves)
        note = "Each row counts as one move. If a column holds their number, name it with `count`."
        return moves.with_columns(count=1.0), [note]
    cells = table.frame[column]
    # Index the cells by row number, so that an error message gives the right row.
    cells_by_row = cells.clear(table.frame["row"][-1] + 1).scatter(table.frame["row"], cells)
    decimal_mark = infer_decimal_mark([cells_by_row], source.decimal, source=table.name, first_row=0)
    moves = moves.with_columns(count=parse_numbers(cells, decimal_mark))
    table.raise_for_rows(moves.filter(pl.col("count") < 0), f'"{column}" is below 0')
    positive_moves = moves.filter(pl.col("count") > 0)
    if positive_moves.is_empty():
        raise MetierError(f'{table.name} has no moves: "{column}" is always empty or 0.')
    null_count = moves["count"].null_count()
    notes = [f'Left out {format_count(null_count, "row")} with no "{column}".'] if null_count else []
    return positive_moves, notes


def _check_rows_are_single_moves(table: InputTable, moves: pl.DataFrame) -> None:
    """Raise `MetierError` if the table looks like totals: each pair once, beside a column of numbers."""
    if moves.select("origin", "destination").is_duplicated().any():
        return
    code_columns = [table.require_column(ORIGIN_NAMES), table.require_column(DESTINATION_NAMES)]
    numeric_names = [
        column.name
        for column in table.frame.drop("row", *code_columns)
        if column.count()
        and column.str.contains(r"^\d[\d., ]*$").all()
        and not re.search(_NON_COUNT_NAME, column.name)
    ]
    if numeric_names:
        raise MetierError(
            f"{table.name} lists each pair once, and has numbers in {format_items(numeric_names)}. Name the "
            "column that counts the moves with `count`, or remove those columns if each row is one move."
        )


def _select_members(
    observed_codes: set[str], node_members: _Members, taxonomy: Taxonomy, occupation_codes: list[str]
) -> _Members:
    """Return the members of `observed_codes` and, as negatives, of the other codes at their modal level."""
    members = {code: node_members[code] for code in observed_codes if code in node_members}
    covered_indices = {index for indices in members.values() for index in indices}
    depths = [taxonomy.depths[taxonomy.get_node_index(code)] for code in members]
    ancestors = taxonomy.ancestors[np.bincount(depths or [0]).argmax()]
    for index, code in enumerate(occupation_codes):
        if index not in covered_indices:
            group_code = taxonomy.nodes["code"][int(ancestors[taxonomy.get_node_index(code)])]
            members.setdefault(group_code, []).append(index)
    return members


def _read_mapped_members(
    mapping: Any, values: pl.Series, resolver: CodeResolver, node_members: _Members
) -> _Members:
    """Return the members of the survey's codes. The two columns of `mapping` are found by their contents."""
    table = InputTable.read(mapping, "codes", ("code", *ORIGIN_NAMES, *DESTINATION_NAMES))
    frame = table.frame.drop("row")
    if frame.width < 2:
        raise MetierError(f"{table.name} needs two columns: the codes of the moves, and the taxonomy's.")
    survey_column = max(frame, key=lambda cells: values.is_in(cells.implode()).sum()).name
    resolutions = {
        cells.name: resolver.resolve_column(cells.drop_nulls().unique())
        for cells in frame.drop(survey_column)
    }
    taxonomy_column = max(
        resolutions,
        key=lambda name: sum(resolution.code in node_members for resolution in resolutions[name].values()),
    )
    members: _Members = defaultdict(list)
    for survey_code, value in frame.select(survey_column, taxonomy_column).drop_nulls().iter_rows():
        code = resolutions[taxonomy_column][value].code
        if code in node_members:
            members[survey_code] += node_members[code]
    return dict(members)


def _read_splits(source: Any, codes: list[str]) -> np.ndarray:
    """Return the split of each of `codes`, or "" if the table `source` does not list it."""
    table = InputTable.read(source, "origins", (*ORIGIN_NAMES, "split"))
    rows = table.select_with_split({"origin": ORIGIN_NAMES})
    has_several_splits = pl.col("split").n_unique().over("origin") > 1
    table.raise_for_rows(rows.filter(has_several_splits), "an origin is in two splits")
    resolutions = CodeResolver(codes).resolve_column(rows["origin"].unique())
    splits = {resolutions[origin].code: split for origin, split in rows.select("origin", "split").iter_rows()}
    return np.array([splits.get(code, "") for code in codes])
