"""Locating the header among the first rows of a sheet or a delimited file.

Rows above the header are dropped, so they must pass `_is_preamble`. Where they do not, every row is kept,
or the header is ambiguous, which is an error.
"""

import re
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.columns import deduplicate_names, normalize_name
from metier.tables.table import Source

type Row = Sequence[str | None]

SAMPLE_ROWS = 200
_MAX_HEADING_LENGTH = 200
_MAX_QUESTION_LENGTH = 500
_MAX_PREAMBLE_ROWS = 30
_MAX_WIDE_PREAMBLE_ROWS = 4
_NUMBER = re.compile(r"\s*[-+]?\d[\d\s.,:/-]*")
# A variable name (q12, job_txt, jobTitle), a question, or a short phrase that no job title resembles.
_SINGLE_HEADING = re.compile(
    r"\w*_\w*|.*[?:]|(?i:(?:q|v|x|var|col|column|field) ?\d\w*|(?:\w+ ?)?(?:title|name|text|description)s?"
    r"|(?:current |main |your )*(?:job|job title|occupation|position|role)s?"
    r"|answers?|responses?|codes?|ids?)"
)
_QUESTION_COLUMN = re.compile(r"(?i)(?:q|qid|v)\d")
_QUESTION = re.compile(
    r"(?i)\b(?:what|which|who|where|when|why|how|your?)\b.*\?| - selected choice$|^please "
)


class Header(NamedTuple):
    """The result of `find_header`."""

    row: int
    """One-based row number, or 0 if the file has no header."""
    alternative_row: int | None = None
    """Another row that could be the header, which makes the file ambiguous."""


def find_header(rows: Sequence[Row], source: Source) -> Header:
    """Locate the header in `rows`, the first `SAMPLE_ROWS` rows of `source`."""
    if (given_row := source.options.header_row) is not None:
        return Header(given_row)
    keys = source.expected_keys
    top = next((index for index, row in enumerate(rows) if count_filled(row)), 0)
    named = [index for index, row in enumerate(rows) if count_expected_names(row, keys)]
    candidates = [index for index in named if index == top or not any(map(is_number, rows[index]))]
    candidates = [index for index in candidates if not _is_caption(rows, index)]
    if valid := [index for index in candidates if _is_preamble(rows[:index], rows[index], keys)]:
        best = max(valid, key=lambda index: count_filled(rows[index]))
        # A later, wider header starts a second table, or shows that the first "header" was metadata.
        wider = [index for index in candidates if index > best and _is_wider_header(rows, index, best)]
        return Header(best + 1, wider[0] + 1 if wider else None)
    if candidates == [top + 1] and _count_survey_rows(rows[top], rows[top + 1 : top + 3]):
        return Header(top + 1)
    if candidates and candidates[0] <= top + _MAX_PREAMBLE_ROWS and count_filled(rows[candidates[0]]) > 1:
        return Header(top + 1, candidates[0] + 1)
    return _infer_header(rows, top, source)


def _infer_header(rows: Sequence[Row], top: int, source: Source) -> Header:
    """Locate a header without expected names from the shapes of the rows. `top` is the first filled row."""
    keys = source.expected_keys
    full = find_first_full_row(rows)
    is_data = _compare_with_body(rows[full], rows[full + 1 :])
    if full > top and _is_preamble(rows[:full], rows[full], keys):
        previous = rows[full - 1]
        if is_data:
            # Headings that are merged across columns fill fewer cells than the data does.
            has_headings = count_filled(previous) > 1 and not any(map(is_number, previous))
            return Header(full if has_headings else 0)
        if is_data is False or not count_filled(previous) or _is_comment(previous):
            return Header(full + 1)
        return Header(top + 1, full + 1)
    return Header(0 if keys and _compare_with_body(rows[top], rows[top + 1 :]) else top + 1)


def name_columns(rows: Sequence[Row], header: Header, width: int, source: Source) -> dict[str, str]:
    """Return the file's heading by unique column name, for `width` columns, and note any assumptions.

    Raises:
        MetierError: The header is ambiguous, or `options.header_row` names an empty row.
    """
    is_inferred = source.options.header_row is None
    if header.alternative_row:
        advice = source.select_advice("Name the header with `header_row`, or", "To read it,")
        raise MetierError(
            f"{source.name}: row {header.row:,} and row {header.alternative_row:,} could each be the header. "
            f"{advice} save one table with one header and nothing above it."
        )
    if not header.row:
        if is_inferred and source.expected_keys:
            advice = source.select_advice(" If it has, use `header_row` 1.", "")
            source.add_note(f"Read {source.name} as having no header.{advice}")
        names = ["title"] if width == 1 else deduplicate_names([""] * width)
        return {name: name for name in names}
    if header.row > len(rows) or not (is_inferred or count_filled(rows[header.row - 1])):
        raise MetierError(f"Row {header.row} of {source.name} is empty, so it cannot be the `header_row`.")
    if is_inferred and any(map(count_filled, rows[: header.row - 1])):
        source.notes.append(
            f"Took row {header.row} of {source.name} as the header, and skipped the rows above."
        )
    headings = [cell or "" for cell in [*rows[header.row - 1], *[""] * width][:width]]
    by_name = dict(zip(deduplicate_names(headings), headings, strict=True))
    if duplicates := [name for name, heading in by_name.items() if heading.strip() and name != heading]:
        source.notes.append(
            f"{source.name} repeats a heading. The later columns are called {format_items(duplicates)}."
        )
    return by_name


def count_survey_header_rows(frame: pl.DataFrame) -> int:
    """Count the extra header rows (0 to 2) at the top of a Qualtrics, SurveyMonkey or Kaggle export."""
    return _count_survey_rows(frame.columns, frame.head(2).rows())


def _count_survey_rows(headings: Row, first_rows: Sequence[Sequence[object]]) -> int:
    names = [heading or "" for heading in headings]
    rows = [[cell if isinstance(cell, str) else "" for cell in row] for row in first_rows]
    for number, row in enumerate(rows, 1):
        if any(cell.startswith('{"ImportId":') for cell in row):
            return number
    if len(rows) < 2:
        return 0
    first, second = ([cell[:_MAX_QUESTION_LENGTH] for cell in row] for row in rows)
    is_survey_monkey = "Open-Ended Response" in first or (first.count("Response") > 1 and not first[0])
    repeated_count = sum(
        normalize_name(name) == normalize_name(cell) for name, cell in zip(names, first, strict=False) if name
    )
    is_question = [
        bool(_QUESTION.search(cell)) and len(cell.split()) > 3 and not _QUESTION.search(answer)
        for name, cell, answer in zip(names, first, second, strict=False)
        if _QUESTION_COLUMN.match(name)
    ]
    return int(is_survey_monkey or repeated_count > 1 or sum(is_question) * 2 >= max(len(is_question), 1))


def count_expected_names(row: Row, keys: frozenset[str]) -> int:
    """Count the distinct cells of `row` whose `name_key` is in `keys`."""
    return len(keys & {normalize_name(cell) for cell in row if cell and len(cell) < _MAX_HEADING_LENGTH})


def count_filled(row: Row) -> int:
    """Count the cells of `row` that are not blank."""
    return sum(bool(cell and cell.strip()) for cell in row)


def is_number(cell: str | None) -> bool:
    """Return whether `cell` is a number, or a date, time or code made of digits."""
    return bool(cell and _NUMBER.fullmatch(cell))


def find_first_full_row(rows: Sequence[Row]) -> int:
    """Return the index of the first row that is about as wide as the rows in the second half of `rows`."""
    filled_rows = list(filter(count_filled, rows))
    if not filled_rows:
        return 0
    body = filled_rows[len(filled_rows) // 2 :]
    min_filled = max(median_low(map(count_filled, body)) / 2, 2)
    width = median_low(map(_measure_width, body))
    return next(
        index
        for index, row in enumerate(rows)
        if _measure_width(row) >= width or count_filled(row) > min_filled
    )


def _measure_width(row: Row) -> int:
    return max((number for number, cell in enumerate(row, 1) if cell and cell.strip()), default=0)


def _is_comment(row: Row) -> bool:
    """Return whether the row is a `#` comment or a Markdown code fence."""
    return bool(re.match(r"#(?:\s*[^\W\d]|#|\s*$)|```", row[0] or "")) and count_filled(row) == 1


def _is_caption(rows: Sequence[Row], index: int) -> bool:
    """Return whether the row is one cell, such as "Job titles", above a blank row and a wider table."""
    return [min(count_filled(row), 2) for row in rows[index : index + 4]] == [1, 0, 2, 2]


def _is_wider_header(rows: Sequence[Row], index: int, header_index: int) -> bool:
    return _measure_width(rows[index]) > max(map(_measure_width, rows[header_index:index]))


def _is_preamble(rows: Sequence[Row], header: Row, keys: frozenset[str]) -> bool:
    """Return whether `rows`, all those above `header`, are titles or metadata and cannot be a table."""
    indices = [index for index, row in enumerate(rows) if count_filled(row) and not _is_comment(row)]
    if not indices:
        return True
    header_width = count_filled(header)
    for index in indices:
        row = rows[index]
        starts_table = index + 1 in indices or header_width <= count_filled(row)
        labels = [cell for cell in row if cell and not cell.rstrip().endswith(":")]
        if starts_table and count_expected_names(labels, keys):
            return False
        if is_number(row[0]) and count_filled(row) > 1:
            return False
    widest = max(count_filled(rows[index]) for index in indices)
    if widest * 2 <= header_width or (widest < header_width and len(indices) == 1):
        return len(indices) <= _MAX_PREAMBLE_ROWS
    # Several rows as wide as the table are metadata only with a date, a number or a label in them.
    is_metadata = any(re.search(r"[\d:]", cell or "") for index in indices for cell in rows[index])
    max_row_count = _MAX_WIDE_PREAMBLE_ROWS if is_metadata else 1
    return len(indices) <= max_row_count and not count_filled(rows[-1])


def _compare_with_body(row: Row, body: Sequence[Row]) -> bool | None:
    """Return True if `row` is data like `body`, False if it is a header, and None without evidence."""
    numeric_matches, shape_matches, recurs = [], [], False
    body = [other for other in body if other != row]
    for index, cell in enumerate(row):
        cells = [text for other in body if index < len(other) and (text := other[index])]
        recurs |= cell in cells
        if not cell:
            continue
        if cells and sum(map(is_number, cells)) * 2 > len(cells):
            numeric_matches.append(is_number(cell))
        elif len(shapes := set(map(_get_shape, cells))) == 1 and re.search("[9@]", min(shapes)):
            shape_matches.append(_get_shape(cell) in shapes)
    if matches := numeric_matches or shape_matches:
        return all(matches)
    if len(row) == 1:
        texts = [(other[0] or "").strip()[:_MAX_HEADING_LENGTH] for other in [row, *body[:3]]]
        is_heading = [bool(_SINGLE_HEADING.fullmatch(text)) for text in texts]
        return not is_heading[0] or sum(is_heading) > 1
    return recurs or None


def _get_shape(cell: str) -> str:
    """Abstract the format of a cell: "AB-12" and "C-7" give "A-9", and an email address or URL gives "@"."""
    cell = cell.strip()[:_MAX_HEADING_LENGTH]
    if "@" in cell or "://" in cell:
        return "@"
    return re.sub(r"\d+", "9", re.sub(r"[A-Z][A-Za-z]*", "A", cell))
