"""The weights by which a code is split among several targets."""

import math
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from metier.crosswalk.code_system import CodeSystem
from metier.crosswalk.link_table import LinkTable, normalize_weights
from metier.errors import MetierError, format_items
from metier.tables import cast_to_text, find_column, open_table
from metier.tables.values import infer_decimal_mark, parse_numbers

# "equal", "employment", "crosswalk", or the size of each target as a file or a mapping.
type Weights = str | Path | Mapping[str, float] | None

_CODE_COLUMNS = ("code", "occ code", "occupation code", "soc", "soc code", "isco", "target", "target code")
_SIZE_COLUMNS = ("employment", "tot emp", "weight", "count", "workers", "employed")


def reweight_links(
    links: pl.DataFrame, table: LinkTable, weights: Weights, decimal: str | None
) -> pl.DataFrame:
    """Return `links` with weights that sum to 1 per source, and `has_missing_size` where they are uniform.

    Args:
        links: A result of `table.find_links`.
        table: The crosswalk.
        weights: The weighting. None selects the crosswalk's weights if it has any, and else equal ones.
        decimal: The decimal mark of a file of sizes, or None to infer it.

    Raises:
        MetierError: The weights are unavailable or invalid.
    """
    links = links.with_columns(has_missing_size=False)
    if weights == "crosswalk" and not table.has_weights:
        raise MetierError(
            f"The crosswalk has no weights for splitting a code of {table.source.name}. "
            "Set `weights` to equal, employment, or a file of sizes."
        )
    if weights in (None, "crosswalk") and table.has_weights:
        return links
    links = links.with_columns(weight=1 / pl.len().over("source"))
    if weights is None or weights == "equal":
        return links
    sizes = _propagate_sizes(table.target, _load_sizes(table.target, weights, decimal))
    # A link to null keeps its weight, and the targets split the remainder.
    links = links.with_columns(
        size=pl.col("target").replace_strict(sizes, default=None, return_dtype=pl.Float64),
        partition=pl.struct("source", pl.col("target").is_null()),
    )
    return links.with_columns(
        weight=normalize_weights(pl.col("size"), "partition") * pl.col("weight").sum().over("partition"),
        has_missing_size=(pl.col("size").is_null() & pl.col("target").is_not_null()).any().over("source"),
    ).drop("size", "partition")


def _load_sizes(
    target: CodeSystem, weights: str | Path | Mapping[str, float], decimal: str | None
) -> dict[str, float]:
    """Return the size of each code of `target` that `weights` covers."""
    if weights == "employment":
        if sizes := dict(target.tree.nodes.select("code", "employment").drop_nulls().iter_rows()):
            return sizes
        raise MetierError(
            f"Metier has no employment figures for {target.name}. "
            "Set `weights` to a file with a column of codes and a column of sizes."
        )
    user_sizes = weights if isinstance(weights, Mapping) else _read_sizes(weights, decimal)
    if invalid_sizes := [
        f"{size} for {code}" for code, size in user_sizes.items() if not 0 <= size < math.inf
    ]:
        raise MetierError(f"`weights` must be finite and at least 0, got {format_items(invalid_sizes)}.")
    # Values that resolve to one code add up, unless that code has its own size.
    sizes = {}
    for value, result in target.resolve_codes(list(user_sizes)).items():
        if result.code and (value == result.code or result.code not in user_sizes):
            sizes[result.code] = sizes.get(result.code, 0) + user_sizes[value]
    if not sizes:
        raise MetierError(f"`weights` has no code of {target.name}, the side converted to.")
    return sizes


def _read_sizes(path: str | Path, decimal: str | None) -> dict[str, float]:
    if not Path(path).expanduser().exists():
        raise MetierError(
            f'`weights` must be equal, employment, crosswalk or an existing file, got "{path}".'
        )
    with open_table(path, expected_names=_CODE_COLUMNS + _SIZE_COLUMNS) as table:
        frame = table.read()
    fallback = frame.columns[:1] if frame.width == 2 else []
    code_column = find_column(
        frame.columns, None, names=_CODE_COLUMNS, option=None, source=table.name, fallback=fallback
    )
    other_columns = [column for column in frame.columns if column != code_column]
    size_column = find_column(
        other_columns, None, names=_SIZE_COLUMNS, option=None, source=table.name, fallback=other_columns
    )
    sizes = frame[str(size_column)]
    if sizes.dtype == pl.String:
        sizes = sizes.str.replace(r"^[\s*#]+$", "")  # The BLS's marks for a suppressed figure.
    decimal_mark = infer_decimal_mark([sizes], decimal, source=table.name, first_row=table.first_row)
    rows = pl.DataFrame(
        {"code": cast_to_text(frame[str(code_column)]), "size": parse_numbers(sizes, decimal_mark)}
    )
    rows = rows.drop_nulls().unique()
    if duplicate_codes := sorted(set(rows.filter(pl.col("code").is_duplicated())["code"])):
        raise MetierError(
            f"{table.name} has several sizes for {format_items(duplicate_codes)}. Keep one row for each code."
        )
    return dict(rows.iter_rows())


def _propagate_sizes(target: CodeSystem, sizes: dict[str, float]) -> dict[str, float]:
    """Fill in `sizes`: a group gets its children's total, and leaves split their parent's size equally."""
    leaf_depth = len(target.tree.levels) - 1

    def fill_subtree(code: str) -> None:
        children = target.children.get(code)
        if not children:
            return
        if code in sizes and all(
            child not in sizes and target.get_depth(child) == leaf_depth for child in children
        ):
            sizes.update(dict.fromkeys(children, sizes[code] / len(children)))
        for child in children:
            fill_subtree(child)
        if code not in sizes and all(child in sizes for child in children):
            sizes[code] = sum(sizes[child] for child in children)

    for root in target.children[None]:
        fill_subtree(root)
    return sizes
