"""Reading `Postings` from a postings table and, optionally, a long-format table of (id, skill) rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from metier.errors import MetierError
from metier.imputation import diagnostics
from metier.imputation.columns import (
    ONLY_GROUP,
    POSTINGS_TABLE_NAME,
    SKILLS_TABLE_NAME,
    PostingColumns,
    TableInfo,
)
from metier.imputation.postings import LabelEncoder, Postings, SkillSets, count_indices, encode_column
from metier.progress import Progress, ignore_progress
from metier.skills.columns import ROW_COLUMN, join_texts
from metier.tables import NO_OPTIONS, ReadOptions, get_column_names, open_table, to_polars

DEFAULT_SKILL_SEPARATOR = "|"
_EXTRACTION_ROW_COUNT = 1000
_SUFFIXES_WITH_NULLS = (".parquet", ".jsonl", ".ndjson", ".json")
# A list as JSON, Python, PostgreSQL or R prints it, and one of its items.
_LIST_LITERAL = r"""(?s)^\s*(\[[^|]*\]|\[['"].*\]|\{.*\}|c\(.*\))\s*$"""
_LIST_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[^,\s][^,]*"""

# Called with column names, and yields batches of those columns.
type _BatchReader = Callable[[Sequence[str]], Iterable[pl.DataFrame]]


def read_postings(
    postings: Any,
    skills: Any,
    spec: PostingColumns,
    *,
    with_text: bool,
    with_skills: bool = True,
    options: ReadOptions = NO_OPTIONS,
    progress: Progress = ignore_progress,
) -> Postings:
    """Read, validate and encode the postings.

    Args:
        postings: A path or a frame.
        skills: A path or a frame in long format, or None if `postings` has skill lists or text.
        spec: The user's column names.
        with_text: Whether to read titles and descriptions.
        with_skills: Whether to read skills.
        options: The file options of both tables.
        progress: Receives the progress of extracting skills from text.

    Raises:
        MetierError: A column or an id is missing, or rows with the same id conflict.
    """
    warnings: list[str] = []
    with _open_input(postings, POSTINGS_TABLE_NAME, options, spec, warnings) as (info, read_batches):
        with_skill_lists = with_skills and skills is None
        columns = spec.resolve_postings(info, with_skill_lists=with_skill_lists, with_text=with_text)
        text_columns = (
            spec.resolve_texts(info, columns, has_skills_table=skills is not None) if with_skills else []
        )
        cells = pl.concat(read_batches([*columns.values(), *text_columns]))
    defaults = {"id": pl.int_range(1, pl.len() + 1), "group": pl.repeat(ONLY_GROUP, pl.len())}
    table = cells.select(**defaults | {role: cells[column] for role, column in columns.items()})
    id_column = columns.get("id")
    columns = {"id": ROW_COLUMN} | columns

    normalize = info.normalize_values
    groups, group_names = encode_column(table["group"], partial(normalize, missing=spec.missing_groups))
    codes, code_names = encode_column(table["label"], partial(normalize, missing=spec.missing_labels))
    values_by_column = {columns.get("group", ""): groups, columns["label"]: codes}
    names_by_role = {"group": group_names, "label": code_names}
    sectors = np.full(len(table), -1, np.int32)
    if "sector" in columns:
        sectors, names_by_role["sector"] = encode_column(table["sector"], normalize)
        values_by_column[columns["sector"]] = sectors
    skill_sets = SkillSets.create_empty(len(table))
    skill_names = pl.Series(dtype=pl.String)
    if "skill" in columns:
        skill_sets, skill_names = _read_skill_lists(table["skill"], spec.skill_separator, info)
        values_by_column[columns["skill"]] = skill_sets.compute_hashes()

    ids = info.to_text(table["id"])
    _check_missing_ids(ids, table[[role for role in table.columns if role in columns]], info)
    rows = _deduplicate_rows(ids, values_by_column, info, warnings)
    if text_columns:
        skill_sets, skill_names = _extract_skills(cells[text_columns][rows], spec, progress)
    elif skills is None:
        skill_sets = skill_sets.take(rows)
    else:
        skill_sets, skill_names = _read_skills_table(skills, spec, options, id_column, ids[rows], warnings)

    if with_skills and len(rows) and not len(skill_names):
        warnings.append(diagnostics.NO_SKILLS_WARNING)
    names_by_role["skill"] = skill_names
    for role, names in names_by_role.items():
        warnings += diagnostics.check_near_duplicates(role, names)
    for role, indices in (("group", groups), ("label", codes)):
        names = names_by_role[role]
        warnings += diagnostics.check_placeholders(role, names, count_indices(indices[rows], len(names)))

    table = table.drop("group", "label", "sector", "skill", strict=False)
    if not info.has_nulls:
        table = table.with_columns(ids)
    return Postings(
        table=table[rows],
        input_indices=rows,
        groups=groups[rows],
        codes=codes[rows],
        sectors=sectors[rows],
        skills=skill_sets,
        group_names=group_names,
        code_names=code_names,
        skill_names=skill_names,
        columns=columns,
        text_columns=text_columns,
        warnings=warnings,
    )


@contextmanager
def _open_input(
    source: Any, frame_name: str, options: ReadOptions, spec: PostingColumns, warnings: list[str]
) -> Iterator[tuple[TableInfo, _BatchReader]]:
    """Open a path or a frame, and add the assumptions made about a file to `warnings` on exit.

    A frame bypasses `open_table`, which would convert every column, including unused descriptions.
    """
    if not isinstance(source, str | Path):
        yield TableInfo(frame_name, get_column_names(source)), lambda columns: [to_polars(source, columns)]
        return
    with open_table(source, options, expected_names=spec.expected_names) as table:

        def read_batches(columns: Sequence[str]) -> Iterator[pl.DataFrame]:
            return (batch[list(dict.fromkeys(columns))] for batch in table.iter_batches())

        has_nulls = table.name.lower().removesuffix(".gz").endswith(_SUFFIXES_WITH_NULLS)
        yield TableInfo(table.name, table.columns, has_nulls, table.first_row), read_batches
        warnings.extend(table.notes)


def _check_missing_ids(ids: pl.Series, table: pl.DataFrame, info: TableInfo) -> None:
    """Raise `MetierError` if a row lacks an id and is not entirely blank."""
    rows = (ids.fill_null("") == "").arg_true().to_numpy()
    has_value = pl.DataFrame([info.to_text(column).fill_null("") != "" for column in table[rows]])
    invalid_rows = rows[has_value.to_numpy().any(axis=1)]
    if len(invalid_rows):
        raise MetierError(f"Row {invalid_rows[0] + info.first_row:,} of {info.name} has no id.")


def _sort_ids(ids: pl.Series) -> np.ndarray:
    """Return the stable byte order of `ids`.

    Integers sort several times faster than text, so only ids that tie in their first 8 bytes sort as text.
    """
    texts = ids.fill_null("")
    prefixes = texts.str.pad_end(8, "\0").cast(pl.Binary).bin.slice(0, 8)
    keys = prefixes.bin.reinterpret(dtype=pl.UInt64, endianness="big").to_numpy()
    order = np.argsort(keys)
    equals_next = np.diff(keys[order]) == 0
    ties = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    order[ties] = pl.DataFrame({"id": texts[order[ties]], "row": order[ties]}).sort("id", "row")["row"]
    return order


def _deduplicate_rows(
    ids: pl.Series, values_by_column: dict[str, np.ndarray], info: TableInfo, warnings: list[str]
) -> np.ndarray:
    """Return the first row of each id, in id order. Its other rows must agree in `values_by_column`."""
    blank_count = int((ids.fill_null("") == "").sum())
    order = _sort_ids(ids)[blank_count:]
    sorted_ids = ids[order]
    is_duplicate = sorted_ids.eq_missing(sorted_ids.shift()).to_numpy()
    duplicates = np.flatnonzero(is_duplicate)
    later_rows = order[duplicates]
    earlier_rows = order[duplicates - 1]
    for column, values in values_by_column.items():
        conflicts = np.flatnonzero(values[later_rows] != values[earlier_rows])
        if len(conflicts):
            first = int(earlier_rows[conflicts[0]])
            second = int(later_rows[conflicts[0]])
            raise MetierError(
                f"Rows {first + info.first_row:,} and {second + info.first_row:,} of {info.name} have "
                f'the id "{ids[first]}" and differ in "{column}" ({len(conflicts):,} such rows in all). '
                "Keep one row for each id, such as the latest."
            )
    warnings += diagnostics.check_duplicate_rows(info.name, len(duplicates))
    return order[~is_duplicate]


def _read_skill_lists(
    cells: pl.Series, separator: str | None, info: TableInfo
) -> tuple[SkillSets, pl.Series]:
    """Return a skill set for each of `cells`, and the skill names."""
    rows, skills = explode_lists(parse_lists(cells, separator, info))
    indices, names = encode_column(skills, info.normalize_values)
    return SkillSets.from_pairs(rows, indices, len(cells)), names


def _extract_skills(
    texts: pl.DataFrame, spec: PostingColumns, progress: Progress
) -> tuple[SkillSets, pl.Series]:
    """Return the set of skills in each row of `texts`, and the skill codes."""
    from metier.skills.api import resolve_extractor

    extractor = resolve_extractor(spec.taxonomy or "soc")
    pairs = [pl.DataFrame(schema={ROW_COLUMN: pl.Int64, "skill_code": pl.String})]
    for start in range(0, len(texts), _EXTRACTION_ROW_COUNT):
        progress("Extracting skills", start / len(texts))
        skills = extractor.extract(join_texts(*texts.slice(start, _EXTRACTION_ROW_COUNT)))
        pairs.append(skills.select(pl.col(ROW_COLUMN) + (start - 1), "skill_code"))
    rows, codes = pl.concat(pairs)
    indices, names = encode_column(codes, lambda names: names)
    return SkillSets.from_pairs(rows.to_numpy(), indices, len(texts)), names


def _read_skills_table(
    source: Any,
    spec: PostingColumns,
    options: ReadOptions,
    postings_id_column: str | None,
    posting_ids: pl.Series,
    warnings: list[str],
) -> tuple[SkillSets, pl.Series]:
    """Return a skill set for each of `posting_ids`, and the skill names."""
    with _open_input(source, SKILLS_TABLE_NAME, options, spec, warnings) as (info, read_batches):
        id_column, skill_column = spec.resolve_skills(info, postings_id_column)
        encoder = LabelEncoder()
        id_runs = []
        for batch in read_batches([id_column, skill_column]):
            ids = batch[id_column]
            cells = batch[skill_column]
            if spec.skill_separator is not None or cells.dtype in (pl.List, pl.Array):
                batch_rows, cells = explode_lists(parse_lists(cells, spec.skill_separator, info))
                ids = ids.gather(batch_rows)
            encoder.add_batch(cells)
            # A posting's rows are usually adjacent, so run-length encoding saves most id lookups.
            id_runs.append(ids.rle().struct.unnest())
        indices, names = encoder.encode_batches(info.normalize_values)
        if spec.skill_separator is None:
            has_one_row_per_id = len(indices) <= len(posting_ids)
            check_single_skills(names, skill_column, info, has_one_row_per_id=has_one_row_per_id)
        rows = _match_ids(id_runs, posting_ids, info, warnings)
        is_matched = rows >= 0
        null_count = np.count_nonzero((indices == -1) & is_matched)
        empty_index = names.index_of("")
        empty_count = 0 if empty_index is None else np.count_nonzero((indices == empty_index) & is_matched)
        warnings += diagnostics.check_blank_skills(info.name, int(null_count), int(empty_count))
        return SkillSets.from_pairs(rows, indices, len(posting_ids)), names


def _match_ids(
    id_runs: list[pl.DataFrame], posting_ids: pl.Series, info: TableInfo, warnings: list[str]
) -> np.ndarray:
    """Return the index in `posting_ids`, or -1, of each row of the run-length encoded `id_runs`."""
    lookup = pl.DataFrame({"value": posting_ids, "row": np.arange(len(posting_ids), dtype=np.int32)})
    runs = pl.concat(batch.with_columns(info.to_text(batch["value"])) for batch in id_runs)
    runs = runs.join(lookup, on="value", how="left", maintain_order="left")
    rows = np.repeat(runs["row"].fill_null(-1).to_numpy(), runs["len"].to_numpy())
    unmatched = runs.filter(pl.col("row").is_null(), pl.col("value").ne_missing(""))
    warnings += diagnostics.check_unmatched_ids(
        info.name,
        int(unmatched["len"].sum()),
        unmatched["value"].min(),
        posting_ids.first(),
        has_match=rows.max(initial=-1) >= 0,
    )
    return rows


def check_single_skills(names: pl.Series, column: str, info: TableInfo, *, has_one_row_per_id: bool) -> None:
    """Raise `MetierError` if most of the skill `names` in `column` contain a delimiter.

    Commas are common within a skill's name, so they count only with `has_one_row_per_id`.
    """
    delimiters = "[|;,]" if has_one_row_per_id else "[|;]"
    if names.str.contains(delimiters).sum() * 2 > len(names):
        raise MetierError(
            f'The cells of "{column}" in {info.name} seem to hold several skills each. '
            'Set `skill_separator` to their delimiter, such as "|".'
        )


def explode_lists(lists: pl.Series) -> tuple[np.ndarray, pl.Series]:
    """Return the row index of every item of `lists`, and the items. An empty or null list has none."""
    sizes = lists.list.len().fill_null(0)
    rows = np.repeat(np.arange(len(lists), dtype=np.int32), sizes.to_numpy())
    return rows, lists.filter(sizes > 0).explode()


def parse_lists(cells: pl.Series, separator: str | None, info: TableInfo) -> pl.Series:
    """Convert `cells` to a list column.

    Args:
        cells: Lists, list literals of JSON, Python or R, or delimited text.
        separator: The delimiter, or None for "|".
        info: The table that `cells` come from.

    Raises:
        MetierError: `separator` is None, and the cells contain another delimiter but no "|".
    """
    if cells.dtype == pl.Array:
        return cells.arr.to_list()
    if cells.dtype == pl.List:
        return cells
    texts = info.normalize_values(cells, ["", "character(0)"])
    is_literal = texts.str.contains(_LIST_LITERAL).fill_null(False)
    delimited = texts.set(is_literal, None)
    if separator is None and not delimited.str.contains(DEFAULT_SKILL_SEPARATOR, literal=True).any():
        examples = delimited.filter(delimited.str.contains("[,;\t\n]"))
        if len(examples):
            raise MetierError(
                f'Cannot infer the delimiter of the skills in "{cells.name}", as in "{examples[0][:60]}". '
                'Set `skill_separator` to it, such as ";".'
            )
    literals = texts.set(~is_literal, None).str.extract(_LIST_LITERAL)
    contents = literals.str.replace(r"(?s)^c?.(.*).$", "$1")
    unquoted = pl.element().str.replace(r"""(?s)^["'](.*)["']$""", "$1")
    literal_items = contents.str.extract_all(_LIST_ITEM).list.eval(unquoted)
    items = literal_items.zip_with(is_literal, delimited.str.split(separator or DEFAULT_SKILL_SEPARATOR))
    return items.list.eval(pl.element().str.strip_chars()).list.filter(pl.element() != "")
