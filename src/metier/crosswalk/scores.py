"""The attributes of a converted code: the ISCO-08 skill level, and a user's scores such as ISEI."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from metier.crosswalk.code_system import CodeSystem
from metier.crosswalk.layouts import contains_codes
from metier.errors import MetierError, format_items
from metier.tables import cast_to_text, find_column, open_table, strip_cells
from metier.tables.values import infer_decimal_mark, parse_numbers
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.skill_levels import compute_skill_levels, get_skill_level
from metier.taxonomy.taxonomy import Taxonomy

_CODE_COLUMNS = ("code", "occupation code", "occ code", "isco", "isco code", "isco08", "isco08 code", "soc")
# A table with more unknown codes than both limits is for another taxonomy or release.
_MAX_UNKNOWN_FRACTION = 0.2
_MAX_UNKNOWN_COUNT = 10


def build_skill_levels(target: CodeSystem) -> dict[str, int | None]:
    """Return the skill level of each code of `target`, or raise `MetierError` if it is not ISCO-08."""
    codes = target.complete_tree.nodes["code"]
    if target.user_taxonomy:
        return dict(zip(codes, compute_skill_levels(target.complete_tree), strict=True))
    if not target.is_isco_08:
        raise MetierError(
            f"`skill_level` is defined for ISCO-08 and ESCO, but the crosswalk converts to {target.name}. "
            "If those are ISCO-08 or ESCO codes, set `taxonomy` to isco or esco."
        )
    return {code: get_skill_level(code) for code in codes}


def select_skill_level(skill_levels: Mapping[str, int | None]) -> pl.Expr:
    """Return the skill level of a converted row's `code`, or the one that all its `candidates` have."""

    def map_codes(codes: pl.Expr) -> pl.Expr:
        return codes.replace_strict(skill_levels, default=None, return_dtype=pl.Int8)

    levels = pl.col("candidates").str.split("|").list.eval(map_codes(pl.element())).list.unique()
    # An ambiguous row has a note if part of its code has no counterpart.
    is_unanimous = (pl.col("status") == "ambiguous") & pl.col("note").is_null() & (levels.list.len() == 1)
    return pl.when(is_unanimous).then(levels.list.first()).otherwise(map_codes(pl.col("code")))


@dataclass(frozen=True)
class ScoreTable:
    """A user's scores, extended to every code that has a scored ancestor.

    Attributes:
        names: The names of the scores.
        rows: Each `code` with, for each name, the score as `NAME` and the code that has it as `NAME_code`.
        notes: Sentences on the codes of the user's table that were ignored.
    """

    names: list[str]
    rows: pl.DataFrame
    notes: list[str]

    @classmethod
    def load(cls, source: Any, target: CodeSystem, decimal: str | None, reserved: set[str]) -> ScoreTable:
        """Read scores for the codes of `target`.

        Args:
            source: A file or table with a code column and numeric columns, or a mapping from code to score.
            target: The side converted to.
            decimal: The decimal mark, or None to infer it.
            reserved: The names that other output fields have.

        Raises:
            MetierError: A score is invalid or given twice, or the codes belong to another taxonomy.
        """
        codes, scores, table_name = _read_scores(source, decimal)
        fields = [field for name in scores.columns for field in (name, f"{name}_code")]
        if conflicts := [field for field in fields if field in reserved or fields.count(field) > 1]:
            raise MetierError(f"{table_name} would give converted_{conflicts[0]} twice. Rename its column.")
        tree = target.complete_tree
        nodes, notes = _resolve_nodes(codes, target, table_name)
        columns = [tree.nodes["code"]]
        for column in scores:
            columns += _inherit_scores(column, nodes, tree, table_name)
        return cls(scores.columns, pl.DataFrame(columns), notes)


def _read_scores(source: Any, decimal: str | None) -> tuple[pl.Series, pl.DataFrame, str]:
    """Return the codes, the numeric columns and the table's name. Rows without a score are dropped."""
    if isinstance(source, Mapping):
        source = pl.DataFrame({"code": list(source), "score": list(source.values())}, strict=False)
    with open_table(source, expected_names=_CODE_COLUMNS, frame_name="`scores`") as table:
        frame = table.read()
    cells = strip_cells(frame)
    # An unnamed first column of a wider table is a frame's index.
    has_index = cells.width > 2 and cells.columns[0] == "column_1" and cells.columns[1] != "column_2"
    names = cells.columns[1:] if has_index else cells.columns
    numeric_names = [name for name in names if contains_codes(cells[name])]
    code_name = find_column(
        names,
        None,
        names=_CODE_COLUMNS,
        option=None,
        source=table.name,
        fallback=(numeric_names or names)[:1],
    )
    scores = []
    for name in names:
        if name != code_name and _contains_numbers(cells[name]):
            column = frame[name] if frame[name].dtype.is_numeric() else cells[name]
            mark = infer_decimal_mark([column], decimal, source=table.name, first_row=table.first_row)
            scores.append(parse_numbers(column, mark))
    if not scores:
        raise MetierError(f'{table.name} has no column of numbers besides the codes in "{code_name}".')
    has_score = pl.DataFrame(scores).select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    is_kept = has_score & cells[str(code_name)].is_not_null()
    codes = frame[str(code_name)] if frame[str(code_name)].dtype.is_numeric() else cells[str(code_name)]
    return codes.filter(is_kept), pl.DataFrame(scores).filter(is_kept), table.name


def _contains_numbers(cells: pl.Series) -> bool:
    """Return whether most `cells` are numbers, apart from short marks of missing values such as "NA"."""
    number_count = cells.str.contains(r"^[-+]?[\d\s.,'’]*\d([eE][-+]?\d+)?\s*%?$").sum()
    return bool(number_count * 2 > cells.str.contains(r"\d|\p{L}{5}").sum())


def _resolve_nodes(codes: pl.Series, target: CodeSystem, table_name: str) -> tuple[pl.Series, list[str]]:
    """Return the node index in `complete_tree` of each of `codes`, or null, and a note on the nulls."""
    tree = target.complete_tree
    values = cast_to_text(codes)
    resolver = CodeResolver.from_taxonomy(tree)
    resolutions = resolver.resolve_column(
        values.unique(maintain_order=True), numeric=codes.dtype.is_numeric()
    )
    nodes = {value: tree.node_indices[result.code] for value, result in resolutions.items() if result.code}
    unknown_values = [value for value in resolutions if value not in nodes]
    max_unknown_count = max(_MAX_UNKNOWN_COUNT, _MAX_UNKNOWN_FRACTION * len(resolutions))
    if not nodes or (target.reference_taxonomy and len(unknown_values) > max_unknown_count):
        raise MetierError(
            f"{table_name} does not have codes of {target.name}, the side converted to: "
            f"{format_items(unknown_values) or 'it has no codes'}."
        )
    notes = [f"Ignored the scores of codes that {target.name} lacks: {format_items(unknown_values)}."]
    return values.replace_strict(nodes, default=None, return_dtype=pl.Int32), notes if unknown_values else []


def _inherit_scores(scores: pl.Series, nodes: pl.Series, tree: Taxonomy, table_name: str) -> list[pl.Series]:
    """Return, for each node of `tree`, the score of its nearest scored ancestor and that ancestor's code."""
    codes = tree.nodes["code"]
    pairs = pl.DataFrame({"node": nodes, "score": scores}).drop_nulls().unique()
    if len(duplicates := pairs.filter(pl.col("node").is_duplicated())["node"].unique().sort()):
        raise MetierError(
            f'{table_name} has several values of "{scores.name}" for '
            f"{format_items(codes.gather(duplicates))}. Keep one row for each code."
        )
    own_scores = pl.repeat(None, len(codes), dtype=pl.Float64, eager=True).scatter(
        pairs["node"], pairs["score"]
    )
    is_unscored = own_scores.is_null().to_numpy()
    # ESCO nests occupations within one level, so this follows parents and not `ancestors`.
    origins = np.arange(len(codes))
    while (is_pending := is_unscored[origins] & (tree.parents[origins] >= 0)).any():
        origins[is_pending] = tree.parents[origins[is_pending]]
    inherited_scores = own_scores.gather(origins).alias(scores.name)
    origin_codes = pl.select(pl.when(inherited_scores.is_not_null()).then(codes.gather(origins))).to_series()
    return [inherited_scores, origin_codes.alias(f"{scores.name}_code")]
