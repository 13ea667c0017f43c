"""Detection of the role of each column of a crosswalk, and the layouts of particular publishers."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables import Table, find_column
from metier.tables.columns import normalize_name, strip_duplicate_suffix
from metier.tables.table import iter_utf8_blocks

# One parameter is two flags, and `metier align` reads crosswalks too, so messages name both forms.
COLUMNS_OPTION = "--from and --to in metier convert, or `columns` in Crosswalk.load"
SHEET_OPTION = "--crosswalk-sheet in metier convert, or `sheets` in Crosswalk.load"
CENSUS_CODE_COLUMNS = ("2010 Census Code", "2018 Census Code")
CENSUS_CROSSWALK_SHEET = "2010 to 2018 Crosswalk"
CENSUS_CHANGES_SHEET = "Occ Code Changes"
# The normalised names of the source and target columns, in layouts that have other code columns too.
_KNOWN_CODE_COLUMNS = (
    ("subjectid", "objectid"),  # SSSOM
    ("sourcecode", "targetcode"),
    ("classification1uri", "classification2id"),  # Mappings on the ESCO portal
    ("concepturi", "onetcode"),  # Nesta
)
# The column names that identify a header row below a preamble.
HEADER_NAMES = (
    *(name for names in _KNOWN_CODE_COLUMNS for name in names),
    *("source", "target", "from", "to", "O*NET Id", "ESCO or ISCO URI", "ESCO/ISCO Code", "ISCO-08 Code"),
    *(f"{year} {scheme} Code" for year in (2000, 2010, 2018) for scheme in ("SOC", "Census")),
    *(f"O*NET-SOC {year} Code" for year in (2010, 2019)),
    "2010 Census OCC Code",
)
_ATTRIBUTE_PATTERNS = {
    "relation": r"(mapping|match)?(relation(ship)?|type)|typeofmatch|match|predicate(id)?",
    "weight": r"(weight|share|proportion|probability|fraction|percent(age)?|pct|(allocation)?factor)s?",
    "confidence": "confidence",
    "rank": "rank",
    "negation": "predicatemodifier",
}
_TITLE_PATTERN = r"title(?!s)|label|name|titre|titolo|libell|bezeichnung|denomin"
_FALLBACK_TITLE_PATTERN = "occupation|desc"
_DESCRIPTION_PATTERN = f"^(?!.*(categ|group|class|family|target)).*({_TITLE_PATTERN}|desc|definition)"
_IDENTIFIER_PATTERN = r"(?i)(?<![a-z])(codes?|id|uri)(?![a-z])"
_YEAR_PATTERN = r"^(19[5-9]|20[0-4])\d$"
_CLASSIFICATION_PATTERN = re.compile(r"(?m)^(Classification \d) Name,([^,\r\n]+)")
_CURIE_MAP_PATTERN = re.compile(r"""(?m)^"?#\s+([\w.-]+):\s*["']*(https?://[^\s"']+)""")
_REMARK_PATTERN = "note|comment|remark|ur[il]$"
_FORMAT_SAMPLE_ROW_COUNT = 1000
# A column has titles if it has at least this many distinct texts per distinct code.
_MIN_TITLED_FRACTION = 0.8


@dataclass(frozen=True)
class SideColumns:
    """The names of one side's code, title and URI columns."""

    code: str
    title: str | None
    uri: str | None

    @property
    def side_name(self) -> str:
        """The code column's name without words such as "code" and "id"."""
        words = re.sub(_IDENTIFIER_PATTERN, " ", self.code).replace("_", " ").split()
        return " ".join(words) or self.code


def find_attribute_columns(columns: Sequence[str]) -> dict[str, str]:
    """Return the one of `columns` for each link attribute present, such as "relation" or "weight"."""
    return {
        attribute: column
        for attribute, pattern in _ATTRIBUTE_PATTERNS.items()
        for column in reversed(columns)
        if re.fullmatch(pattern, normalize_name(column))
    }


def find_side_columns(
    cells: pl.DataFrame, user_columns: Sequence[str] | None, table_name: str
) -> tuple[SideColumns, SideColumns]:
    """Return the columns of the source side and of the target side.

    Args:
        cells: The crosswalk, as strings.
        user_columns: The source and target code columns, or None to detect them.
        table_name: The crosswalk's name in messages.

    Raises:
        MetierError: The code columns are missing or ambiguous.
    """
    attribute_columns = find_attribute_columns(cells.columns).values()
    columns = [column.name for column in cells if column.name not in attribute_columns and column.count()]
    unique_columns = set(attribute_columns)
    if user_columns:
        code_columns = [
            str(find_column(cells.columns, name, names=(), option=COLUMNS_OPTION, source=table_name))
            for name in user_columns
        ]
    else:
        code_columns = _detect_code_columns(cells, columns)
        # Two columns named "Code" are the two sides.
        unique_columns |= {name for name in code_columns if f"{name} (2)" not in code_columns}
    duplicate_names = {
        strip_duplicate_suffix(name) for name in columns if name != strip_duplicate_suffix(name)
    }
    if conflicts := duplicate_names & unique_columns:
        raise MetierError(f'{table_name} has several columns "{min(conflicts)}". Rename all but one of them.')
    if len(set(code_columns)) != 2 or not (user_columns or _is_plausible_pair(*cells[code_columns])):
        raise MetierError(
            f"{table_name} does not have two obvious columns of codes. Its columns are: "
            f"{format_items(cells.columns, 20)}.\nRename them source_code and target_code, "
            f"or choose them with {COLUMNS_OPTION}."
        )
    other_columns = [name for name in columns if name not in code_columns]
    title_columns = _filter_names(other_columns, _TITLE_PATTERN)
    title_columns = title_columns or _filter_names(other_columns, _FALLBACK_TITLE_PATTERN)
    titles = _assign_columns(code_columns, title_columns, cells.columns)
    for name in code_columns:
        if name not in titles:
            unassigned_columns = [column for column in other_columns if column not in titles.values()]
            titles |= _find_titles_by_content(cells, [name], unassigned_columns)
    uris = _assign_columns(code_columns, _filter_names(other_columns, "uri$"), cells.columns)
    source, target = (SideColumns(name, titles.get(name), uris.get(name)) for name in code_columns)
    return source, target


def contains_codes(column: pl.Series) -> bool:
    """Return whether most non-null cells of `column` are single tokens with a digit."""
    return bool(column.drop_nulls().str.contains(r"^\S*\d\S*$").sum() * 2 > column.count())


def is_header_a_link(cells: pl.DataFrame) -> bool:
    """Return whether the column names are data: two or more are codes in the format of their cells."""

    def mask_characters(texts: pl.Series) -> pl.Series:
        return texts.str.replace_all(r"\p{L}", "a").str.replace_all(r"\d", "0")

    code_columns = [column for column in cells if contains_codes(column)]
    headings = pl.Series([strip_duplicate_suffix(column.name) for column in code_columns], dtype=pl.String)
    is_code = [
        "0" in mask and mask in mask_characters(column.head(_FORMAT_SAMPLE_ROW_COUNT))
        for column, mask in zip(code_columns, mask_characters(headings), strict=True)
    ]
    codes = headings.filter(pl.Series(is_code, dtype=pl.Boolean))
    # The years of two editions are valid headings for columns of four-digit codes.
    are_years = codes.str.contains(_YEAR_PATTERN).all() and codes.is_unique().all()
    return len(codes) >= 2 and not are_years


def is_target_name(column: str) -> bool:
    """Return whether the heading `column` says that it has the target codes."""
    return bool(re.match(r"(?i)(to|target|new)(?![a-z])", column))


def is_commission_layout(columns: Sequence[str]) -> bool:
    """Return whether `columns` are the European Commission's, whose broadMatch means a broader *source*."""
    return {"O*NET Id", "ESCO or ISCO URI", "Type of Match"} <= set(columns)


def merge_census_sheets(crosswalk_sheet: pl.DataFrame, changes_sheet: pl.DataFrame) -> pl.DataFrame:
    """Return the Census Bureau's links from 2010 to 2018 codes.

    Args:
        crosswalk_sheet: Shows splits and merges only by position and colour, so it gives the unchanged codes.
        changes_sheet: Lists the splits and merges. An empty cell repeats the cell above.
    """
    old_code, new_code = CENSUS_CODE_COLUMNS
    names = [old_code, "2010 Census Title", new_code, "2018 Census Title"]
    changed = changes_sheet.select(pl.nth(index).alias(name) for index, name in enumerate(names))
    changed = changed.filter(pl.any_horizontal(pl.col(CENSUS_CODE_COLUMNS).is_not_null()))
    changed = changed.fill_null(strategy="forward")
    unchanged = crosswalk_sheet.select(names).drop_nulls(CENSUS_CODE_COLUMNS)
    unchanged = unchanged.join(changed, on=old_code, how="anti")
    return pl.concat([unchanged, changed])


def read_preamble_definitions(table: Table) -> Mapping[str, str]:
    """Return the URI of each SSSOM prefix, or the name of each ESCO portal "Classification N", in `table`."""
    is_text = table.source.path.suffix.lower() not in (".xlsx", ".xls", ".ods", ".parquet")
    if not (is_text and {"subject_id", "Classification 2 ID"} & set(table.columns)):
        return {}
    with closing(iter_utf8_blocks(table.source)) as blocks:
        text = next(blocks)[0].decode(errors="ignore")
    return dict(_CURIE_MAP_PATTERN.findall(text) + _CLASSIFICATION_PATTERN.findall(text))


def list_aliases(code: str, prefix_uris: Mapping[str, str]) -> list[str]:
    """Return the URI of `code` if it is a CURIE in `prefix_uris`, or its digits if it is an ISCO URI."""
    prefix, _, local_id = code.partition(":")
    if prefix in prefix_uris:
        return [prefix_uris[prefix] + local_id]
    return re.findall(r"/esco/isco/C(\d+)$", code)


def _detect_code_columns(cells: pl.DataFrame, columns: list[str]) -> list[str]:
    """Return the likeliest code columns among `columns`: source and target, if there are exactly two."""
    columns_by_key = {normalize_name(column): column for column in columns}
    for keys in _KNOWN_CODE_COLUMNS:
        if set(keys) <= set(columns_by_key):
            return [columns_by_key[key] for key in keys]
    # An unnamed first column is a frame's index, unless the file has no header.
    index_pattern = "id|row" if "column2" in columns_by_key else "id|row|column1"
    filters = (
        lambda name: (
            not re.search(f"{_TITLE_PATTERN}|note|comment|^({index_pattern})$", normalize_name(name))
        ),
        lambda name: bool(re.search(_IDENTIFIER_PATTERN, name)) or contains_codes(cells[name]),
        lambda name: not normalize_name(name).endswith(("uri", "url")),
        lambda name: bool(re.search(_IDENTIFIER_PATTERN, name)),
    )
    candidates = columns
    for predicate in filters:
        remaining = list(filter(predicate, candidates))
        if len(remaining) >= 2:
            candidates = remaining
    if len(candidates) > 2:
        candidates = _drop_attribute_codes(cells, candidates, columns)
    is_reversed = len(candidates) == 2 and is_target_name(candidates[0])
    return candidates[::-1] if is_reversed else candidates


def _drop_attribute_codes(cells: pl.DataFrame, code_columns: list[str], columns: list[str]) -> list[str]:
    """Return the two `code_columns` that have titles if the others are coarser, as a skill level is."""
    titled_columns = list(_find_titles_by_content(cells, code_columns, columns))
    if len(titled_columns) != 2:
        return code_columns
    min_code_count = min(cells[name].n_unique() for name in titled_columns)
    other_counts = [cells[name].n_unique() for name in code_columns if name not in titled_columns]
    return titled_columns if max(other_counts) < min_code_count else code_columns


def _find_titles_by_content(
    cells: pl.DataFrame, code_columns: Sequence[str], candidates: Sequence[str]
) -> dict[str, str]:
    """Return the title column of each code column that has one among `candidates`, whatever its heading.

    It follows the code column, before any other codes, and has a different text for nearly every code.
    """
    titles = {}
    for code_column in code_columns:
        for name in cells.columns[cells.columns.index(code_column) + 1 :]:
            if contains_codes(cells[name]):
                break
            if name not in candidates or re.search(_REMARK_PATTERN, normalize_name(name)):
                continue
            pairs = cells.select(code_column, name).drop_nulls().unique(code_column, keep="first")
            texts = pairs[name].filter(pairs[name].str.contains(r"\p{L}{2}"))
            if texts.n_unique() >= _MIN_TITLED_FRACTION * cells[code_column].drop_nulls().n_unique():
                titles[code_column] = name
                break
    return titles


def _is_plausible_pair(first: pl.Series, second: pl.Series) -> bool:
    """Accept codes with codes or category names. Reject two text columns, and codes with their titles."""
    if not (_contains_single_words(first) or _contains_single_words(second)):
        return False
    return not (_is_attribute_of(first, second) or _is_attribute_of(second, first))


def _is_attribute_of(column: pl.Series, code_column: pl.Series) -> bool:
    """Return whether `column` has the parents, titles or descriptions of `code_column`."""
    key = normalize_name(column.name)
    if re.fullmatch("parent(code|id)?", key):
        return True
    if not re.search(_DESCRIPTION_PATTERN, key) or contains_codes(column):
        return False
    pairs = pl.DataFrame([column, code_column]).drop_nulls().unique()
    return pairs[column.name].is_unique().all()


def _contains_single_words(column: pl.Series) -> bool:
    return bool(column.drop_nulls().str.contains(r"\w \w").sum() * 2 < column.count())


def _filter_names(columns: Sequence[str], pattern: str) -> list[str]:
    return [column for column in columns if re.search(pattern, normalize_name(column))]


def _assign_columns(
    code_columns: Sequence[str], candidates: Sequence[str], all_columns: Sequence[str]
) -> dict[str, str]:
    """Give each code column the candidate that shares most words with its name, or else that follows it."""

    def split_name(name: str) -> set[str]:
        return set(re.findall(r"[^\W\d_]+|\d+", name.casefold()))

    def score_pair(pair: tuple[str, str]) -> tuple[int, bool, int, tuple[str, str]]:
        code_column, candidate = pair
        offset = all_columns.index(candidate) - all_columns.index(code_column)
        return len(split_name(code_column) & split_name(candidate)), offset > 0, -abs(offset), pair

    pairs = [(code_column, candidate) for code_column in code_columns for candidate in candidates]
    assignments: dict[str, str] = {}
    for code_column, candidate in sorted(pairs, key=score_pair, reverse=True):
        if code_column not in assignments and candidate not in assignments.values():
            assignments[code_column] = candidate
    return assignments
