"""Pay and employment from a BLS OEWS file, or from the user's own table."""

from typing import Any

import polars as pl

from metier.careers.input_table import InputTable
from metier.errors import MetierError, format_items
from metier.tables.values import parse_numbers
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.taxonomy import Taxonomy

_CODE_NAMES = ("occ_code", "code", "occupation code")
_STATISTIC_NAMES = {"employment": ("tot_emp", "employment"), "median_wage": ("a_median", "median wage")}
# BLS writes asterisks for a suppressed value, and # for a wage above its top-coding limit.
_MISSING_VALUE_PATTERN = r"(?i)^(\*+|#|~|-|n/?a|nan|null)$"


def read_wages(source: Any, taxonomy: Taxonomy, area: str | None = None) -> pl.DataFrame:
    """Return `code`, `employment` and `median_wage`. A top-coded wage (#) becomes the file's highest.

    Args:
        source: A BLS OEWS file, or a file or frame with those three columns.
        taxonomy: Rows with other codes than this taxonomy's are ignored.
        area: The area to select. Required if `source` has several.

    Raises:
        MetierError: A column is missing, a value is invalid, or no code is known.
    """
    table = _select_area(
        InputTable.read(source, "wages", (*_CODE_NAMES, *_STATISTIC_NAMES["median_wage"])), area
    )
    wages = table.select_columns({"code": _CODE_NAMES})
    wages = wages.with_columns(
        _parse_statistic(table, alias, names) for alias, names in _STATISTIC_NAMES.items()
    )
    resolutions = CodeResolver.from_taxonomy(taxonomy).resolve_column(wages["code"].unique())
    codes = {value: resolution.code for value, resolution in resolutions.items()}
    wages = wages.with_columns(pl.col("code").replace_strict(codes, return_dtype=pl.String))
    wages = wages.drop_nulls("code")
    if wages.is_empty():
        raise MetierError(f"{table.name} has none of the codes of {taxonomy.name}.")
    wages = wages.unique(["code", *_STATISTIC_NAMES], keep="first", maintain_order=True)
    table.raise_for_rows(
        wages.filter(pl.col("code").is_duplicated()),
        "a code has several values. Give a file for all industries together",
    )
    return wages.drop("row")


def _select_area(table: InputTable, area: str | None) -> InputTable:
    column = table.find_column(("area_title", "area"))
    areas = table.frame[column].drop_nulls().unique(maintain_order=True).to_list() if column else []
    if area is None and len(areas) <= 1:
        return table
    matching_areas = [name for name in areas if area and name.casefold() == area.strip().casefold()]
    if not (column and matching_areas):
        problem = f'no area "{area}"' if area else "several areas"
        raise MetierError(
            f"{table.name} has {problem}. Choose with `area` from: {format_items(areas) or 'none'}."
        )
    return table._replace(frame=table.frame.filter(pl.col(column).is_in(matching_areas)))


def _parse_statistic(table: InputTable, alias: str, names: tuple[str, ...]) -> pl.Series:
    if (column := table.find_column(names)) is None:
        raise MetierError(f'{table.name} has no column "{names[0].upper()}" or "{names[1]}".')
    cells = table.frame[column]
    text = cells.str.replace_all(r"[\s$€£]", "")
    # Counts and annual wages never have three decimals, so the larger parse of 48.070 is the right one.
    with_decimal_point, with_decimal_comma = (parse_numbers(text, mark) for mark in ".,")
    numbers = pl.select(pl.max_horizontal(with_decimal_point, with_decimal_comma)).to_series()
    is_invalid = (numbers.is_null() | (numbers < 0)) & ~cells.str.contains(_MISSING_VALUE_PATTERN)
    table.raise_for_rows(table.frame.filter(is_invalid), f'"{column}" is not a number from 0 up')
    capped = pl.when(cells == "#").then(numbers.max()).when(numbers > 0).then(numbers)
    return pl.select(capped.cast(pl.Float64).alias(alias)).to_series()
