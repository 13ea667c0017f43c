"""A taxonomy from a table: the choice of a workbook's sheet, the validation of its rows, and their tree."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import itemgetter
from pathlib import Path

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.excel import list_sheet_names
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.families import attach_families
from metier.taxonomy.genders import split_gendered_terms
from metier.taxonomy.readers.cells import EXPONENT_PATTERN, NoLayoutError, TableOptions, read_sheet
from metier.taxonomy.readers.code_hierarchy import find_codes_missing_zero, infer_parents
from metier.taxonomy.readers.layouts import Entries, extract_entries, list_extra_columns
from metier.taxonomy.tree import TaxonomyTree, find_cyclic_codes

_MAX_LEVELS = 20
_MAX_CODE_LENGTH = 200
_MAX_ENTRY_TYPES = 10
_MIN_OFFICIAL_FRACTION = 0.8
# A sheet with unknown headings and under this fraction of the largest sheet's codes is a table of contents.
_MIN_SHEET_FRACTION = 0.1
# The codes of one width are a level if there are this many, and this fraction of them have one depth.
_MIN_LEVEL_SIZE = 20
_MIN_LEVEL_FRACTION = 0.9
_NO_PARENT = r"(?i)^(n/?a|#n/a|nan|null|none|root|\\n|[-.\u2013]|-1|0+(\.0)?)$"
_SINGLE_TITLE_ADVICE = 'Give each code one, and put further titles in a column "other titles".'
_TEXT_COLUMN_ADVICE = (
    "Write the codes in full, and store the column as text so that a spreadsheet does not convert it."
)

type ParentFinder = Callable[[Collection[str], bool], TaxonomyTree | None]
"""Returns the taxonomy with the parents that a table does not list, given whether it has roots of its own."""


def read_user_table(path: Path, options: TableOptions, find_parent_taxonomy: ParentFinder) -> TaxonomyTree:
    """Return the taxonomy in the table at `path`, with levels named `level1`, `level2` and so on.

    Raises:
        MetierError: A sheet or column is missing or ambiguous, a row is invalid, or a limit is exceeded.
    """
    return build_tree(path, _read_entries(path, options), find_parent_taxonomy)


def _read_entries(path: Path, options: TableOptions) -> Entries:
    sheet_names = list_sheet_names(path, hidden=False) if options.sheet is None else []
    if len(sheet_names) < 2:
        return extract_entries(read_sheet(path, options.sheet, options, path.name), options)
    entries_by_sheet = {}
    failures: list[tuple[int, MetierError]] = []
    for sheet_name in sheet_names:
        sheet = read_sheet(path, sheet_name, options, f'The sheet "{sheet_name}" of {path.name}')
        try:
            entries_by_sheet[sheet_name] = extract_entries(sheet, options)
        except MetierError as error:
            failures.append((0 if isinstance(error, NoLayoutError) else sheet.cells.height, error))
    # An ambiguous table must not lose to a smaller sheet, such as a legend or notes.
    sizes = [
        entries.rows.height if not entries.has_known_headings else math.inf
        for entries in entries_by_sheet.values()
    ]
    if failures:
        row_count, failure = max(failures, key=itemgetter(0))
        if row_count >= max(sizes, default=0):
            raise MetierError(f"{failure}\nThe sheets, for `sheet`, are: {format_items(sheet_names, 20)}.")
    return _select_sheet(path, entries_by_sheet)


def _select_sheet(path: Path, entries_by_sheet: Mapping[str, Entries]) -> Entries:
    """Return the sheet of which all others are excerpts, or all sheets if each has one level of a tree."""
    has_codes = any(entries.has_codes for entries in entries_by_sheet.values())
    sheets = {name: entries for name, entries in entries_by_sheet.items() if entries.has_codes == has_codes}
    codes = {name: set(entries.rows["code"].drop_nulls()) for name, entries in sheets.items()}
    if has_codes and len(sheets) > 1 and _has_one_level_per_sheet(list(codes.values())):
        return Entries(path.name, pl.concat((entries.rows for entries in sheets.values()), how="diagonal"))
    known_names = [name for name, entries in sheets.items() if entries.has_known_headings]

    def is_mostly_within(name: str, other: str) -> bool:
        return len(codes[name] & codes[other]) * 2 > len(codes[name])

    def is_relevant(name: str) -> bool:
        if known_names:
            return any(is_mostly_within(known_name, name) for known_name in known_names)
        return len(codes[name]) >= _MIN_SHEET_FRACTION * max(map(len, codes.values()))

    def is_excerpt(name: str, other: str) -> bool:
        if len(set(map(len, codes[name]))) < len(set(map(len, codes[other]))):
            return is_mostly_within(name, other)
        rows, other_rows = (sheets[key].rows.select("code", "title") for key in (name, other))
        return rows.join(other_rows, on=["code", "title"], how="anti").is_empty()

    names = list(filter(is_relevant, sheets)) or list(sheets)
    for best_name in sorted(names, key=lambda name: -len(codes[name])):
        if all(is_excerpt(name, best_name) for name in names if name != best_name):
            logging.getLogger("metier").warning(f'Read the sheet "{best_name}" of {path.name}.')
            return sheets[best_name]
    listing = format_items((f"{name} ({len(codes[name]):,} codes)" for name in names), 20)
    raise MetierError(
        f"{path.name} has several sheets: {listing}.\n"
        "Choose one with `sheet` when you show or install the taxonomy."
    )


def _has_one_level_per_sheet(codes_by_sheet: Sequence[set[str]]) -> bool:
    all_codes = set().union(*codes_by_sheet)
    if len(all_codes) < sum(map(len, codes_by_sheet)):
        return False
    parents = infer_parents(all_codes)
    depths = [{_compute_depth(code, parents) for code in codes} for codes in codes_by_sheet]
    return sorted(map(sorted, depths)) == [[depth] for depth in range(1, len(depths) + 1)]


def build_tree(path: Path, entries: Entries, find_parent_taxonomy: ParentFinder) -> TaxonomyTree:
    """Return the taxonomy of `entries`, named after `path`, or raise `MetierError` for invalid rows."""
    name, rows = entries.name, entries.rows
    _raise_for_rows(name, "rows with no code", rows.filter(pl.col("code").is_null()))
    too_long = rows.filter(pl.col("code").str.len_chars() > _MAX_CODE_LENGTH)
    _raise_for_rows(
        name,
        f"{'codes' if entries.has_codes else 'titles'} of over {_MAX_CODE_LENGTH} characters",
        too_long.with_columns(pl.col("code").str.head(20)),
    )
    dates = rows.filter(pl.col("code").str.contains(r"^(\d{4}-\d\d-01( 00:00:00)?|(Nov|Jan|Feb)-\d+)$"))
    _raise_for_rows(name, "codes that a spreadsheet has turned into dates", dates, _TEXT_COLUMN_ADVICE)
    exponents = rows.filter(pl.col("code").str.contains(EXPONENT_PATTERN))
    _raise_for_rows(name, "codes in exponent notation, which drops digits", exponents, _TEXT_COLUMN_ADVICE)
    if rows["code"].str.contains(r"^\d+\.0$").all():  # Integers that were stored as floats.
        rows = rows.with_columns(pl.col("code").str.strip_suffix(".0"))
    base = None
    if "parent" in rows.columns:
        rows, base = _resolve_listed_parents(name, rows, find_parent_taxonomy)
    elif entries.has_codes:
        rows = _add_inferred_parents(name, rows)
    else:
        rows = rows.with_columns(parent=pl.lit(None, pl.String))
    _raise_for_rows(name, "codes with no title", rows.filter(pl.col("title").is_null().all().over("code")))
    rows, index_terms = _separate_index_entries(rows)
    fields = [field for field in ("title", "parent", "description", "uri") if field in rows.columns]
    for field in fields:
        advice = _SINGLE_TITLE_ADVICE if field == "title" else ""
        _raise_for_rows(
            name, f"codes with more than one {field}", rows.filter(_has_conflicting_values(field)), advice
        )
    nodes = rows.group_by("code").agg(pl.col(fields).drop_nulls().first())
    own_parent = pl.when(pl.col("parent").is_in(nodes["code"].implode())).then("parent")
    parents = dict(nodes.select("code", own_parent).iter_rows())
    cyclic_rows = rows.filter(pl.col("code").is_in(find_cyclic_codes(parents)))
    _raise_for_rows(name, "codes that are their own ancestors", cyclic_rows)
    nodes = nodes.with_columns(depth=pl.Series([_compute_depth(code, parents) for code in parents]))
    level_count = max(nodes["depth"])
    if level_count > _MAX_LEVELS:
        raise MetierError(f"{name} has more than {_MAX_LEVELS} levels, the limit.")
    if "parent" not in entries.rows.columns:
        nodes = _align_depths_with_widths(nodes)
    other_titles = rows.select("code", text=pl.col("other").str.extract_all(r"[^|;\r\n]+")).explode("text")
    index_terms = split_gendered_terms(pl.concat([index_terms, _extract_numbered_titles(rows)]))
    terms = pl.concat([other_titles, index_terms])
    taxonomy = TaxonomyTree.build(
        name=Path(path.name.removesuffix(".gz")).stem,
        release="",
        language=None,
        levels=[f"level{depth}" for depth in range(1, level_count + 1)],
        nodes=nodes.with_columns(parent=own_parent, level=pl.format("level{}", "depth")),
        terms=terms.with_columns(pl.col("text").str.strip_chars(), kind=pl.lit("other")),
    )
    if base is None:
        return taxonomy
    links = nodes.filter(own_parent.is_null()).select("code", "parent").drop_nulls()
    return attach_families(taxonomy, base, dict(links.iter_rows()))


def _resolve_listed_parents(
    name: str, rows: pl.DataFrame, find_parent_taxonomy: ParentFinder
) -> tuple[pl.DataFrame, TaxonomyTree | None]:
    """Return `rows` with repaired parents, and the taxonomy of the parents that are not among the codes."""
    parent = pl.col("parent")
    is_unlisted = ~parent.is_in(rows["code"].implode())
    is_root = (is_unlisted & parent.str.contains(_NO_PARENT)) | (parent == pl.col("code"))
    rows = rows.with_columns(parent=pl.when(~is_root).then(parent))

    def repair_parents(resolver: CodeResolver) -> pl.DataFrame:
        resolutions = resolver.resolve_column(rows["parent"].drop_nulls().unique())
        codes = {value: resolution.code for value, resolution in resolutions.items() if resolution.code}
        return rows.with_columns(parent=pl.when(is_unlisted).then(parent.replace(codes)).otherwise(parent))

    if rows.filter(is_unlisted).is_empty():
        return rows, None
    repaired_rows = repair_parents(CodeResolver(rows["code"]))
    orphans = repaired_rows.filter(is_unlisted)
    if orphans.is_empty():
        return repaired_rows, None
    problem = "parents that are not among its codes"
    advice = (
        "Add a row for each of them, or leave the parent empty at the top of the tree. If they are codes "
        "of another taxonomy, name it with `parent_taxonomy` when you show or install this one."
    )
    if base := find_parent_taxonomy(set(orphans["parent"]), rows["parent"].has_nulls()):
        repaired_rows = repair_parents(CodeResolver.from_taxonomy(base))
        orphans = repaired_rows.filter(is_unlisted, ~parent.is_in(base.nodes["code"].implode()))
        problem, advice = f"parents that are neither among its codes nor in {base.name}", ""
    _raise_for_rows(name, problem, orphans.with_columns(code="parent"), advice)
    return repaired_rows, base


def _add_inferred_parents(name: str, rows: pl.DataFrame) -> pl.DataFrame:
    code = pl.col("code")
    if rows["code"].str.contains(r"^(0|[1-9]\d*)$").all():
        # As numbers, 011 is 11 and 0110 is 110: one code for two groups, or a unit in the wrong group.
        is_short = code.is_in(find_codes_missing_zero(set(rows["code"])))
        has_bare_zero = (code == "0").any() & (code.str.len_chars().n_unique() > 1)
        damaged = rows.filter(is_short | (has_bare_zero & _has_conflicting_values("title")))
        if damaged.height and "level" in rows.columns:
            rows = rows.with_columns(code.str.zfill(code.str.len_chars().max().over("level")))
        else:
            advice = f'{_TEXT_COLUMN_ADVICE} If they are correct, add a "parent" column, which may be empty.'
            _raise_for_rows(name, "codes that seem to have lost a leading zero", damaged, advice)
    parents = infer_parents(set(rows["code"]))
    return rows.with_columns(parent=code.replace_strict(parents, return_dtype=pl.String))


def _separate_index_entries(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `rows` with only the official titles, and the `code` and `text` of the other ones.

    In an alphabetical index, a code has many rows and a further column marks its official title.
    """
    repeated_count = rows.filter(_has_conflicting_values("title"))["code"].n_unique()
    title, entry_type = pl.col("title"), pl.col("type")
    for column in list_extra_columns(rows.columns) if repeated_count else []:
        types = rows[column].drop_nulls().unique().sort()
        if 0 < len(types) <= _MAX_ENTRY_TYPES:
            # In text that was extracted from a PDF, a long title runs into the next cell.
            suffix = rf"\s*({'|'.join(map(pl.escape_regex, types))})$"
            is_joined = pl.col(column).is_null() & (rows[column].null_count() * 10 < rows.height)
            typed_rows = rows.with_columns(
                type=pl.when(is_joined).then(title.str.extract(suffix)).otherwise(pl.col(column)),
                title=pl.when(is_joined).then(title.str.replace(suffix, "")).otherwise(title),
            )
        else:
            typed_rows = rows.with_columns(type=pl.col(column).is_null())
        is_official = (pl.col("code").n_unique() == pl.len()).over(entry_type)
        typed_rows = typed_rows.with_columns(is_official=is_official)
        has_one_official = pl.col("is_official").sum().over("code") == 1
        marked_rows = typed_rows.filter(_has_conflicting_values("title"), has_one_official)
        if marked_rows["code"].n_unique() >= _MIN_OFFICIAL_FRACTION * repeated_count:
            typed_rows = typed_rows.sort("is_official", descending=True, maintain_order=True)
            is_first = pl.col("code").is_first_distinct()
            terms = typed_rows.filter(~is_first).select("code", text="title").drop_nulls()
            return typed_rows.with_columns(title=pl.when(is_first).then(title)), terms
    return rows, rows.select("code", text="title").clear()


def _extract_numbered_titles(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the titles that a row's notes list under extensions of its code: "5213-101 Bus driver"."""
    columns = [*map(pl.col, list_extra_columns(rows.columns)), pl.lit(None, pl.String)]
    items = pl.concat_str(columns, separator="\n", ignore_nulls=True).str.extract_all(r"\S+(?: \S+)*")
    parts = pl.col("item").str.extract_groups(r"^(?<prefix>\S+)[-.]\d+ (?<text>\p{L}.*)$")
    extensions = pl.col("item").str.extract(r"^(\S+)")
    return (
        rows.select("code", item=items)
        .explode("item")
        .filter(~extensions.is_in(rows["code"].implode()))
        .select("code", parts)
        .unnest("item")
        .filter(pl.col("prefix") == pl.col("code"))
        .select("code", "text")
    )


def _align_depths_with_widths(nodes: pl.DataFrame) -> pl.DataFrame:
    """Move a leaf whose groups the table omits down to the `depth` of the other codes of its width."""
    width, depth = pl.col("code").str.len_chars(), pl.col("depth")
    max_depth = depth.max().over(width)
    is_level = ((depth == max_depth).mean().over(width) >= _MIN_LEVEL_FRACTION) & (
        pl.len().over(width) >= _MIN_LEVEL_SIZE
    )
    is_leaf = ~pl.col("code").is_in(nodes["parent"].drop_nulls().implode())
    return nodes.with_columns(depth=pl.when(is_level & is_leaf).then(max_depth).otherwise(depth))


def _has_conflicting_values(field: str) -> pl.Expr:
    return pl.col(field).drop_nulls().n_unique().over("code") > 1


def _compute_depth(code: str | None, parents: Mapping[str, str | None]) -> int:
    depth = 0
    while code is not None and depth <= _MAX_LEVELS:
        code = parents[code]
        depth += 1
    return depth


def _raise_for_rows(name: str, problem: str, rows: pl.DataFrame, advice: str = "") -> None:
    """Raise `MetierError` with the codes and row numbers of `rows`, unless it is empty."""
    locations = []
    for code, row_numbers in rows.group_by("code", maintain_order=True).agg("row").iter_rows():
        noun = "rows" if len(row_numbers) > 1 else "row"
        location = f"{code} ({noun} {format_items(row_numbers, 5)})" if code else format_items(row_numbers)
        locations.append(location)
    if locations:
        raise MetierError(f"{name} has {problem}: {format_items(locations)}. {advice}".strip())
