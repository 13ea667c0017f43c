"""The layouts of a classification table, each converted to one row per code and title.

Long: a row per code. Wide: a code and a title column per level. Indented: each level starts in its own
column. Split: the parts of a code are in adjacent columns. List: titles without codes.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.columns import normalize_name
from metier.taxonomy.readers.cells import (
    CODE_PATTERN,
    EXPONENT_PATTERN,
    NoLayoutError,
    Sheet,
    TableOptions,
    is_code,
    is_nearly_all,
    is_text,
    match_headings,
)
from metier.taxonomy.readers.code_hierarchy import infer_parents
from metier.taxonomy.tree import find_cyclic_codes

# A pattern holds for a column if it holds for this fraction of its rows. The rest are typos and notes.
_MIN_MATCH_FRACTION = 0.9
_MIN_INDENTED_FRACTION = 0.6
_MAX_PAIR_OFFSET = 6
_MAX_WIDE_COLUMNS = 60
_GROUP_HEADING = re.compile(r"gro?up|grupp?o|famil|categor|major|minor|division|^(level|l)\d")
_NOTE_START = (
    r"(?i)^(©|```|[*†‡#]+( |$)|\(\w{1,2}\)( |$)|\w\)( |$)|copyright\b.*\d{4}"
    r"|(sources?|notes?|footnotes?|quelle|anmerkung(en)?|fuente|fonte|notas?)\s*(:|$))"
)
_RETIRED_TITLE = r"(?i)^\(?code (retired|deleted|withdrawn|discontinued|not used)\b"
EXTRA_PREFIX = "extra "

type _Roles = dict[str, str]
type _Pair = tuple[str, str]


class Entries(NamedTuple):
    """A classification table in long form.

    Attributes:
        name: The table's name in messages.
        rows: `row`, `code`, `title` and `other` (further titles joined by "|"), optionally `parent`,
            `description`, `level` and `uri`, and the remaining columns under `EXTRA_PREFIX`.
        has_known_headings: Whether headings, rather than contents, identified the codes and titles.
        has_codes: False if the titles stand in for codes.
    """

    name: str
    rows: pl.DataFrame
    has_known_headings: bool = False
    has_codes: bool = True


def extract_entries(sheet: Sheet, options: TableOptions) -> Entries:
    """Return the entries of `sheet`, without its notes, section headings and retired codes.

    Raises:
        NoLayoutError: `sheet` is not a classification.
        MetierError: A named column is missing, or several columns could have one role.
    """
    sheet = _split_labels(_clear_notes(sheet))
    if not any(column.count() for column in sheet.cells):
        raise NoLayoutError(f"{sheet.name} has no codes.")
    named = {role: sheet.find_named_column(role, name) for role, name in options.columns_by_role.items()}
    candidates = match_headings([name for name in sheet.cells.columns if name not in named.values()])
    candidates |= {role: [name] for role, name in named.items()}
    if "title" not in candidates and "description" in candidates and "description" not in named:
        candidates["title"] = candidates.pop("description")  # Code lists often call titles descriptions.
    has_known_headings = "code" in candidates and "title" in candidates
    rows = None
    if "parent" not in candidates:
        if "code" not in named:
            rows = _read_indented(sheet, candidates)
        if rows is None and "code" not in named:
            rows = _read_split(sheet, candidates)
        if rows is None:
            rows = _read_wide(sheet, candidates, named)
    has_codes = True
    if rows is None:
        roles = _assign_roles(sheet, candidates, named)
        has_codes = roles["code"] != roles["title"]
        rows = _select_rows(sheet, {role: pl.col(name) for role, name in roles.items()}, candidates)
        rows = _drop_uncoded_notes(rows, roles["code"]) if has_codes else rows.drop_nulls("title")
        if "parent" not in roles:
            rows = _add_group_columns(rows, sheet, has_codes)
        elif not has_codes or "parent" in named:
            rows = _add_named_groups(rows)
    rows = rows.filter(~pl.col("title").str.contains(_RETIRED_TITLE).fill_null(False))
    if rows.is_empty():
        raise NoLayoutError(f"{sheet.name} has no codes.")
    return Entries(sheet.name, rows, has_known_headings, has_codes)


def _select_rows(
    sheet: Sheet, roles: Mapping[str, pl.Expr], candidates: Mapping[str, list[str]]
) -> pl.DataFrame:
    """Return the columns of `Entries.rows`, given the expression for each of `roles`."""
    columns = {"description": pl.col(candidates["description"][0])} if "description" in candidates else {}
    columns |= roles
    other_titles = [pl.col(name) for name in candidates.get("other", [])] or [pl.lit(None, pl.String)]
    used_names = {name for column in [*columns.values(), *other_titles] for name in column.meta.root_names()}
    extras = {EXTRA_PREFIX + column.name: column for column in sheet.cells if column.name not in used_names}
    rows = sheet.cells.select(
        row=sheet.row_number,
        other=pl.concat_str(other_titles, separator="|", ignore_nulls=True).replace("", None),
        **columns,
        **extras,
    )
    return rows.with_columns(pl.col("title").str.replace_all(r"\s+", " "))


def _clear_notes(sheet: Sheet) -> Sheet:
    """Empty the rows that start like a footnote, and the numbered notes that end the sheet."""
    first_cell = pl.coalesce(pl.all())
    filled_count = pl.sum_horizontal(pl.all().is_not_null())
    flags = sheet.cells.select(
        first=first_cell,
        is_note=(first_cell.str.contains(_NOTE_START) & (filled_count <= 2)).fill_null(False),
        is_sentence=pl.coalesce(reversed([pl.col(name) for name in sheet.cells.columns])).str.ends_with("."),
        is_entry=filled_count > 1,
    ).with_row_index()
    entries = flags.filter("is_entry", ~pl.col("is_note"))
    block = (pl.col("index").diff() > 1).fill_null(False).cum_sum()
    last_block = entries.filter(block > 0, block == block.max())
    is_note = flags["is_note"]
    numbers = [str(number) for number in range(1, last_block.height + 1)]
    if numbers and last_block["first"].str.strip_chars_end(".").to_list() == numbers:
        has_note_heading = is_note[last_block["index"][0] - 1]
        if has_note_heading or last_block["is_sentence"].all():
            is_note = is_note | flags["index"].is_in(last_block["index"].implode())
    return replace(sheet, cells=sheet.cells.select(pl.when(~is_note).then(pl.all()).name.keep()))


def _split_labels(sheet: Sheet) -> Sheet:
    """Split a list of cells such as "1111 Legislators" into codes and titles."""
    if sheet.cells.select((pl.sum_horizontal(pl.all().is_not_null()) > 1).any()).item():
        return sheet
    labels = sheet.cells.select(pl.coalesce(pl.all())).to_series()
    parts = labels.str.extract_groups(rf"^(?<code>{CODE_PATTERN})[\s:\-\u2013]+(?<title>\p{{L}}.*)$")
    cells = parts.struct.unnest()
    if cells["code"].str.contains(r"\d").sum() < _MIN_INDENTED_FRACTION * max(labels.count(), 1):
        return sheet
    return replace(sheet, cells=cells)


def _read_indented(sheet: Sheet, candidates: Mapping[str, list[str]]) -> pl.DataFrame | None:
    """Read a table in which the first filled column of a row gives its level, or return None."""
    if sheet.cells.width > _MAX_WIDE_COLUMNS:
        return None
    cells = pl.concat_list(pl.all())
    filled_cells = cells.list.drop_nulls()
    has_codes = sheet.cells.select((filled_cells.list.len() > 1).any()).item()
    rows = _select_rows(
        sheet,
        {
            "indent": cells.list.eval(pl.element().is_not_null().arg_max()).list.first(),
            "code": filled_cells.list.first(),
            "title": filled_cells.list.get(int(has_codes), null_on_oob=True),
            "cells": cells,
        },
        candidates,
    )
    has_code = is_code(pl.col("code")) | pl.col("code").str.contains(r"^[A-Z_]+$")
    # A code without a title is kept, to be reported.
    rows = rows.filter(pl.col("title").is_not_null() | is_code(pl.col("code")))
    has_title = pl.col("title").str.contains(r"\p{L}").fill_null(True)
    entries = rows.filter(has_code, has_title) if has_codes else rows
    indents = entries["indent"].unique().to_list()
    if len(indents) < 2 or entries["indent"][0] != min(indents):
        return None
    # A wide table or a crosswalk also has rows that start further right, but its other rows have two codes.
    code_count = pl.col("cells").list.gather(indents).list.eval(is_code(pl.element())).list.sum()
    if entries.height < _MIN_INDENTED_FRACTION * rows.height or entries.filter(code_count > 1).height:
        return None
    ancestors: list[tuple[int, str]] = []
    parents = []
    for indent, code in entries.select("indent", "code").iter_rows():
        while ancestors and ancestors[-1][0] >= indent:
            ancestors.pop()
        parents.append(ancestors[-1][1] if ancestors else None)
        ancestors.append((indent, code))
    return entries.drop("indent", "cells").with_columns(parent=pl.Series(parents, dtype=pl.String))


def _list_code_runs(sheet: Sheet) -> list[tuple[list[str], str]]:
    """Return each run of adjacent code columns, with the text column that follows it."""
    runs = []
    run: list[str] = []
    for name in sheet.cells.columns:
        if name in sheet.code_columns:
            run.append(name)
        elif name in sheet.text_columns and run:
            runs.append((run, name))
            run = []
    return runs


def _read_split(sheet: Sheet, candidates: Mapping[str, list[str]]) -> pl.DataFrame | None:
    """Read a table with a column for each part of the code, or return None."""
    runs = _list_code_runs(sheet)
    if not runs or len(runs[0][0]) < 2:
        return None
    names, title = runs[0]
    parts = [pl.nth(index) for index in range(len(names))]
    table = sheet.cells.filter(pl.col(title).is_not_null()).select(names).filter(parts[0].is_not_null())
    steps = list(pairwise(parts))
    if table.filter(pl.any_horizontal(left.is_null() & right.is_not_null() for left, right in steps)).height:
        return None
    top_count = table.filter(parts[1].is_null()).n_unique()
    has_group_rows = top_count == table[names[0]].n_unique() < table.height
    has_unique_column = any(column.n_unique() == table.height for column in table)
    is_compound_key = not has_unique_column and table.n_unique() == table.height
    if not has_group_rows and not (is_compound_key and candidates.keys().isdisjoint({"code", "level"})):
        return None
    if not has_group_rows and any(_is_level_column(table, *pair) for pair in (names[:2], names[1::-1])):
        return None
    filled_parts = pl.concat_list(names).list.drop_nulls()
    is_cumulative = pl.all_horizontal(
        (right.str.starts_with(left.str.strip_chars_end("0-")) & (right != left)).all()
        for left, right in steps
    )
    if table.select(is_cumulative).item():
        code, parent = filled_parts.list.last(), filled_parts.list.get(-2, null_on_oob=True)
    else:
        has_fixed_widths = all(column.drop_nulls().str.len_chars().n_unique() == 1 for column in table)
        separator = "" if has_fixed_widths else "."
        code = filled_parts.list.join(separator)
        parent = filled_parts.list.reverse().list.slice(1).list.reverse().list.join(separator)
    roles = {"code": code.replace("", None), "title": pl.col(title)}
    if has_group_rows:
        roles["parent"] = parent.replace("", None)
    return _select_rows(sheet, roles, candidates).drop_nulls(["code", "title"])


def _determines(cells: pl.DataFrame, key: str, value: str) -> bool:
    """Return whether nearly every `key` in `cells` has a single `value`."""
    pairs = cells.select(key=key, value=value).drop_nulls().unique()
    return is_nearly_all(pairs["key"].n_unique(), pairs.height, _MIN_MATCH_FRACTION)


def _has_exponents(codes: pl.Series) -> bool:
    return bool(codes.str.contains(EXPONENT_PATTERN).any())


def _find_pairs(sheet: Sheet, candidates: Mapping[str, list[str]]) -> list[_Pair]:
    """Return the code columns that each have a title column at the same offset, fewest codes first."""
    names = sheet.cells.columns
    code_names = [
        name
        for name in names
        if (name in sheet.code_columns or normalize_name(name).endswith("code"))
        and name not in candidates.get("level", [])
    ]
    if len(code_names) < 2 or len(names) > _MAX_WIDE_COLUMNS:
        return []
    best_pairs: list[_Pair] = []
    for offset in sorted(range(-_MAX_PAIR_OFFSET, _MAX_PAIR_OFFSET + 1), key=lambda n: (abs(n), -n)):
        titles = {
            name: names[index + offset]
            for index, name in enumerate(names)
            if 0 <= index + offset < len(names)
        }
        pairs = [
            (code, titles[code])
            for code in code_names
            if titles.get(code) in sheet.text_columns
            and titles[code] not in code_names
            # Exponent notation rounds distinct codes to one value.
            and (_has_exponents(sheet.cells[code]) or _determines(sheet.cells, code, titles[code]))
            and sheet.cells[titles[code]].n_unique() * 2 > sheet.cells[code].n_unique()
        ]
        best_pairs = max(best_pairs, pairs, key=len)

    def measure_detail(pair: _Pair) -> tuple[int, int]:
        codes = sheet.cells.select(pair).drop_nulls()[pair[0]]
        return codes.n_unique(), median_low(map(len, codes.str.strip_chars_end("0")))

    return sorted(best_pairs, key=measure_detail)


def _read_wide(sheet: Sheet, candidates: Mapping[str, list[str]], named: _Roles) -> pl.DataFrame | None:
    """Read a table with a code and a title column for each level, or return None."""
    pairs = _find_pairs(sheet, candidates)
    if "code" in named:
        code_names = [code for code, _ in pairs]
        if named["code"] not in code_names:
            return None
        *pairs, (code, title) = pairs[: code_names.index(named["code"]) + 1]
        pairs.append((code, named.get("title", title)))
    if len(pairs) < 2:
        return None
    cells = sheet.cells
    if pairs[-1][0] in sheet.code_columns:
        # A row with no code at any level is a second header or a note.
        has_code = pl.any_horizontal(is_code(pl.col(code)) for code, _ in pairs)
        cells = cells.select(pl.when(has_code).then(pl.all()).name.keep())
    # Codes in exponent notation do not nest, so every level is kept for `build_tree` to report them.
    # Where all title columns are equally detailed, the table is long and the numbers are attributes.
    has_groups = len({cells[title].drop_nulls().n_unique() for _, title in pairs}) > 1
    has_damaged_codes = has_groups and any(_has_exponents(cells[code]) for code, _ in pairs)
    levels = [pairs[-1]]
    for code, title in reversed(pairs[:-1]):
        child = levels[0][0]
        # An empty group cell beside a child's code repeats the one above.
        group_codes = pl.when(pl.col(title).is_not_null() | pl.col(child).is_not_null()).then(pl.col(code))
        is_repeat = pl.col(code).is_null() & pl.col(child).is_not_null()
        filled = cells.with_columns(
            pl.when(is_repeat).then(group_codes.forward_fill()).otherwise(pl.col(code)).alias(code)
        )
        if has_damaged_codes or _is_parent_level(filled, code, child):
            cells = filled
            levels.insert(0, (code, title))
    if len(levels) < 2:
        return None
    tables = []
    used_codes = pl.Series(dtype=pl.String)
    for index, (code, _) in reversed(list(enumerate(levels))):
        # Levels that are numbered independently would share codes.
        if cells[code].is_in(used_codes.implode()).any():
            cells = cells.with_columns((f"L{index + 1}-" + pl.col(code)).alias(code))
        used_codes = pl.concat([used_codes, cells[code].drop_nulls()])
    for index, (code, title) in enumerate(levels):
        parent = pl.col(levels[index - 1][0]) if index else pl.lit(None, pl.String)
        roles = {"code": pl.col(code), "title": pl.col(title), "parent": parent}
        rows = _select_rows(replace(sheet, cells=cells), roles, candidates if code == levels[-1][0] else {})
        tables.append(rows.select(pl.exclude(f"^{EXTRA_PREFIX}.*$")).drop_nulls(["code", "title"]))
    return pl.concat(tables, how="diagonal")


def _is_parent_level(cells: pl.DataFrame, parent: str, child: str) -> bool:
    """Return whether the column `parent` has the groups of `child`, and not another classification."""
    links = cells.select(parent=parent, child=child).drop_nulls().unique()
    if not _determines(links, "child", "parent"):
        return False
    stem = pl.col("parent").str.strip_chars_end("0.-")
    is_nested = pl.col("child").str.starts_with(stem) & (stem != "") | (pl.col("parent") == "0")
    if is_nearly_all(links.filter(is_nested).height, links.height, _MIN_MATCH_FRACTION):
        # If the groups have rows of their own, the table is long.
        return not links["parent"].is_in(cells[child].drop_nulls().implode()).any()
    return bool(_GROUP_HEADING.search(normalize_name(parent)))


def _assign_roles(sheet: Sheet, candidates: Mapping[str, list[str]], named: _Roles) -> _Roles:
    """Return the column of each role in a long table or a list, by heading or else by content."""
    roles = {}
    for role, names in candidates.items():
        if len(names) == 1 and role != "other":
            roles[role] = names[0]
        elif role != "other" and not (role == "title" and "code" in named):
            advice = "Give only one of them that name." if role == "level" else _format_advice(role)
            raise MetierError(
                f'{sheet.name} has several columns that could be "{role}": {format_items(names)}. {advice}'
            )
    has_known_headings = "code" in roles and "title" in roles
    if "code" not in roles and (code := _infer_code_column(sheet, roles, named)):
        roles["code"] = code
    if "title" not in roles:
        roles["title"] = _infer_title_column(sheet, roles)
    unassigned = [name for name in sheet.cells.columns if name not in roles.values()]
    if "code" not in roles:
        return roles | {"code": roles["title"]}
    if not has_known_headings:
        for name in (name for name in unassigned if name in sheet.code_columns):
            if _is_level_column(sheet.cells, name, roles["code"]):
                roles.setdefault("level", name)
            elif _is_parent_column(sheet.cells, name, roles["code"]):
                roles.setdefault("parent", name)
    return roles


def _format_advice(role: str) -> str:
    return f"Name one with `{role}_column` when you show or install the taxonomy."


def _infer_code_column(sheet: Sheet, roles: _Roles, named: _Roles) -> str | None:
    """Return the column of codes that precedes the titles, or None if the table has no codes."""
    columns = []
    for run, title in _list_code_runs(sheet):
        counts = {name: sheet.cells[name].n_unique() for name in run if name not in roles.values()}
        if counts and roles.get("title", title) == title:
            # A row number may precede the code, and a level or a parent has fewer values.
            limit = _MIN_MATCH_FRACTION * max(counts.values())
            columns.append([name for name, count in counts.items() if count >= limit][-1])
    if len(columns) > 1:
        columns = [name for name in columns if _has_hierarchy(sheet.cells[name])] or columns
    if len(columns) == 1:
        return columns[0]
    columns = columns or [name for name in sheet.code_columns if name not in roles.values()]
    if columns and "title" not in named and sheet.text_columns:
        raise MetierError(
            f"{sheet.name} has no obvious column of codes. {sheet.format_columns()}\n"
            f"{_format_advice('code')} For titles without codes, give `title_column` alone."
        )
    return None


def _infer_title_column(sheet: Sheet, roles: _Roles) -> str:
    """Return the first text column after the codes, or else the only one."""
    names = sheet.cells.columns
    texts = [name for name in sheet.text_columns if name not in roles.values()]
    if "code" in roles and (
        later := [name for name in texts if names.index(name) > names.index(roles["code"])]
    ):
        return later[0]
    if len(texts) == 1:
        return texts[0]
    raise NoLayoutError(
        f'{sheet.name} has no column "title". {sheet.format_columns()}\n{_format_advice("title")}'
    )


def _has_hierarchy(codes: pl.Series) -> bool:
    """Return whether most of `codes` are under another, by their digits."""
    parents = infer_parents(set(codes.filter(codes.str.contains(f"^{CODE_PATTERN}$"))))
    return sum(parent is not None for parent in parents.values()) * 2 > len(parents)


def _is_level_column(cells: pl.DataFrame, level: str, code: str) -> bool:
    """Return whether the column `level` has the number of digits of nearly every `code`."""
    is_width = pl.col(level) == pl.col(code).str.len_chars().cast(pl.String)
    return bool((cells.select(is_width.mean()).item() or 0) >= _MIN_INDENTED_FRACTION)


def _is_parent_column(cells: pl.DataFrame, parent: str, code: str) -> bool:
    """Return whether the column `parent` links the codes into a tree that their digits do not give."""
    parents = dict(cells.select(code, parent).drop_nulls(code).iter_rows())
    unknown_values = set(parents.values()) - parents.keys()
    is_linked = len(unknown_values) == 1 and len(set(parents.values())) > 1
    return is_linked and not find_cyclic_codes(parents) and not _has_hierarchy(cells[code])


def _drop_uncoded_notes(rows: pl.DataFrame, code_heading: str) -> pl.DataFrame:
    """Drop empty rows, repeated headers, and the section headings and notes in the code or title column."""
    code, title = pl.col("code"), pl.col("title")
    rows = rows.filter(pl.any_horizontal(pl.exclude("row", f"^{EXTRA_PREFIX}.*$").is_not_null()))
    is_entry = code.is_not_null() & title.is_not_null()
    has_digits = code.filter(is_entry).str.contains(r"\d").mean() >= _MIN_INDENTED_FRACTION
    is_prose = code.str.contains(r"\p{L}\s+\p{L}|:$") | (
        has_digits & ~is_code(code) & code.str.contains(r"\p{L}")
    )
    is_heading = (title.is_null() & is_prose) | (code.is_null() & title.str.ends_with(":"))
    is_total = has_digits & ~is_code(code) & ~title.str.contains(r"\p{L}")
    # A footer follows the last entry and a blank row, which is absent here. A comma may have split its text.
    is_sentence = has_digits & code.str.contains(r"\p{L}\s+\p{L}")
    last_entry_row = pl.col("row").filter(is_entry & ~is_sentence).max()
    has_gap = (pl.col("row") != last_entry_row + 1).all()
    is_footer = (code.is_null() | is_sentence) & (pl.col("row") > last_entry_row) & has_gap
    is_note = is_heading | is_total | is_footer | (code == code_heading)
    return rows.filter(~is_note.fill_null(False))


def _add_group_columns(rows: pl.DataFrame, sheet: Sheet, has_codes: bool) -> pl.DataFrame:
    """Add a level for each column of group names, such as "Job family", unless the codes give a tree."""
    names = [
        EXTRA_PREFIX + name
        for name in sheet.text_columns
        if EXTRA_PREFIX + name in rows.columns and _GROUP_HEADING.search(normalize_name(name))
    ]
    names = [name for name in names if not rows[name].has_nulls() and rows[name].n_unique() < rows.height]
    if not names or (has_codes and (rows["code"].is_duplicated().any() or _has_hierarchy(rows["code"]))):
        return rows
    tables = []
    parent = pl.lit(None, pl.String)
    for name in sorted(names, key=lambda name: ("sub" in name.lower(), rows[name].n_unique())):
        # Several groups may each have a subgroup "Other", so a group's code is its path.
        path = pl.concat_str(parent, pl.col(name), separator=" > ", ignore_nulls=True)
        groups = rows.select("row", code=path, title=name, parent=parent)
        tables.append(groups.unique("code", keep="first", maintain_order=True))
        parent = path
    return pl.concat([*tables, rows.with_columns(parent=parent)], how="diagonal")


def _add_named_groups(rows: pl.DataFrame) -> pl.DataFrame:
    """Add a row for each `parent` that is a group's name rather than a code."""
    if "parent" not in rows.columns:
        return rows
    parent = pl.col("parent")
    groups = rows.filter(is_text(parent), ~parent.is_in(rows["code"].implode())).unique(
        "parent", keep="first"
    )
    return pl.concat([groups.select("row", code=parent, title=parent), rows], how="diagonal")


def list_extra_columns(columns: Sequence[str]) -> list[str]:
    """Return those of the `columns` of `Entries.rows` that have no role."""
    return [name for name in columns if name.startswith(EXTRA_PREFIX)]
