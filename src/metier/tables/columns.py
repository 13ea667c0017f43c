"""Column names: matching them to headings, and appending columns without overwriting the user's."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables.values import MIXED, cast_to_text

_SAMPLE_ROWS = 1000
_DUPLICATE_SUFFIX = re.compile(r" \(\d+\)$")
_OUTPUT_COLUMN = re.compile(r"occupation_(?:code|title|uri|confidence|status|model|skill_level)(_.+|)")
_INPUT_SUFFIX = re.compile(r"_input\d*$")
_WORD = r"(?:^|[^\w@])\p{L}[\p{L}\p{M}]+(?:$|[^\w@])"
_NOT_PROSE = (
    r"(?i)^(?:(?:https?://|www\.)\S+|\S+@\S+\.\w+|[a-z]*[-_./:#]?\d\S*|[\da-f-]{16,}"
    r"|true|false|yes|no|n/?a|nan|null|none|\d+ \w{3,9},? \d{4}|\w{3,9} \d+, \d{4}|[\d\s:/.-]+[ap]m)$"
)
_SALUTATION = (
    r"(?i)^(?:(?:mrs?|ms|miss|mx|dr|prof|rev|sir|dame|lady|lord|hon|mister|herr|frau|mag|dipl|ing|med"
    r"|m|mme|mlle|monsieur|madame|sra?|srta|sig|dott|ssa|dhr|mevr|pani?)\b[.\s-]*)+$"
)
# Words that qualify a heading without changing its subject. "Father's", "previous" and "type" do change it.
_HEADING_QUALIFIER = re.compile(
    r"what|s|is|are|the|of|in|or|your|you|please|enter|state|describe|specify|current(?:ly)?|present|main"
    r"|primary|usual|official|full|working|business|employee|staff|respondent|raw|original|text|verbatim"
    r"|optional|required|q?\d+[a-z]?"
)


def normalize_name(name: str) -> str:
    """Normalize a column name for comparison, removing case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


def deduplicate_names(headings: Sequence[str]) -> list[str]:
    """Return unique column names: `column_3` for an empty heading, `title (2)` for a repeated one."""
    names: dict[str, None] = {}
    reserved = set(headings)
    for number, heading in enumerate(headings, 1):
        stem = name = heading if heading.strip() else f"column_{number}"
        suffix = 1
        while name in names or (name != heading and name in reserved):
            suffix += 1
            name = f"{stem} ({suffix})"
        names[name] = None
    return list(names)


def strip_duplicate_suffix(name: str) -> str:
    """Remove the suffix that `distinct_names` adds to a repeated heading."""
    return _DUPLICATE_SUFFIX.sub("", name)


def find_column(
    columns: Sequence[str],
    requested_name: str | None,
    *,
    names: Sequence[str],
    option: str | None,
    source: str,
    required: bool = True,
    fallback: Sequence[str] = (),
) -> str | None:
    """Return the one column that matches `requested_name` or, if that is None, one of `names`.

    Args:
        columns: The table's column names, compared by `name_key`.
        requested_name: The name that the user chose.
        names: The default names.
        option: The option that sets `requested_name`, for messages.
        source: The table's name in messages.
        required: If False, return None where no default name matches.
        fallback: Candidates where no default name matches. Used only if there is exactly one.

    Raises:
        MetierError: Several columns match, or a required column is missing.
    """
    advice = f"Choose one with {option}." if option else "Change the headings to match."
    if requested_name is not None and requested_name in columns:
        return requested_name
    expected = names if requested_name is None else [requested_name]
    keys = {normalize_name(name) for name in expected}
    matches = [
        column
        for column in columns
        if keys & {normalize_name(column), normalize_name(strip_duplicate_suffix(column))}
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise MetierError(
            f'{source} has several columns that could be "{expected[0]}": {format_items(matches)}.\n'
            + (advice if option else "Give only one of them such a name.")
        )
    if requested_name is None and len(fallback) == 1:
        return fallback[0]
    if requested_name is None and not required:
        return None
    problem = f'no column "{expected[0]}"' if expected else "no obvious column"
    listing = format_items((" ".join(column.split())[:60] for column in columns), 40)
    raise MetierError(f"{source} has {problem}. Its columns are: {listing}.\n{advice}")


def find_job_column(
    sample: pl.DataFrame,
    columns: Sequence[str],
    names: Sequence[str],
    synonyms: Sequence[str],
    *,
    source: str,
) -> str | None:
    """Return the one of `columns` whose heading says that it holds job titles, or None.

    The order of preference is `names`, `synonyms`, and then a phrase around either. The last two apply only
    to text columns. A column of salutations, or a blank one, is passed over.

    Raises:
        MetierError: Several columns are equally likely, or the only match holds salutations.
    """

    def iter_matches() -> Iterator[list[str]]:
        yield _match_headings(columns, names)
        texts = find_text_columns(sample[list(columns)])
        yield _match_headings(texts, synonyms)
        yield _match_headings(texts, [*names, *synonyms], allow_qualifiers=True)

    salutation_columns = []
    for matches in iter_matches():
        samples = {column: _sample_cells(sample[column]) for column in matches}
        salutation_columns += [
            column
            for column, cells in samples.items()
            if cells.str.contains(_SALUTATION).sum() * 2 > len(cells)
        ]
        matches = [column for column in matches if len(samples[column]) and column not in salutation_columns]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise MetierError(
                f'{source} has several columns that could be "{names[0]}": {format_items(matches)}.\n'
                "Choose one with `title`."
            )
    if not salutation_columns:
        return find_column(columns, None, names=names, option="`title`", source=source, required=False)
    if others := [
        column for column in find_text_columns(sample[list(columns)]) if column not in salutation_columns
    ]:
        raise MetierError(
            f'The column "{salutation_columns[0]}" of {source} holds forms of address, such as Mr and Ms. '
            f"Its other text columns are: {format_items(others, 40)}.\nChoose one with `title`."
        )
    return salutation_columns[0]


def _match_headings(
    columns: Sequence[str], names: Sequence[str], *, allow_qualifiers: bool = False
) -> list[str]:
    """Return the columns whose heading is one of `names`, in the singular or with a plural "s".

    With `allow_qualifiers`, a heading may be a phrase such as "What is your current occupation?".
    """
    keys = {normalize_name(name) + ending for name in names for ending in ("", "s")}

    def is_match(column: str) -> bool:
        if not allow_qualifiers:
            return normalize_name(strip_duplicate_suffix(column)) in keys
        # A question's hints follow its question mark, or are in parentheses.
        phrase = re.sub(r"\?.*|\([^()]*\)", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column[:300]))
        words = re.findall(r"[^\W_]+", phrase.casefold())
        words = [word for word in words if not _HEADING_QUALIFIER.fullmatch(word)]
        return bool(words) and (normalize_name("".join(words)) in keys or keys.issuperset(words))

    return list(filter(is_match, columns))


def find_text_columns(frame: pl.DataFrame) -> list[str]:
    """Return the columns whose cells are mostly words, rather than ids, numbers, dates or addresses."""
    names = []
    for column in frame:
        if column.dtype in (pl.String, pl.Categorical, pl.Enum, MIXED):
            cells = _sample_cells(column)
            has_words = cells.str.contains(_WORD) & ~cells.str.contains(_NOT_PROSE)
            if has_words.sum() * 2 >= max(len(cells), 1):
                names.append(column.name)
    return names


def _sample_cells(column: pl.Series) -> pl.Series:
    cells = cast_to_text(column.drop_nulls().head(_SAMPLE_ROWS)).str.slice(0, 200).str.strip_chars()
    return cells.filter(cells != "")


def find_previous_outputs(columns: Collection[str]) -> list[str]:
    """Return the columns that a previous run of `metier code` added."""
    if "occupation_status" not in columns:
        return []
    matches = filter(None, map(_OUTPUT_COLUMN.fullmatch, columns))
    return [match[0] for match in matches if f"occupation_confidence{match[1]}" in columns]


def resolve_name_conflicts(columns: Collection[str], new: Collection[str]) -> dict[str, str]:
    """Map each of `columns` that collides with `new` to a free name that ends in `_input`.

    If `new` holds coding results, all previous results collide, so that none passes for a new one.
    """
    used_names = {*columns, *new}
    renames = {}
    previous_results = find_previous_outputs(columns) if "occupation_status" in new else []
    for column in columns:
        if column in new or (column in previous_results and not _INPUT_SUFFIX.search(column)):
            name, suffix = f"{column}_input", 1
            while name in used_names:
                suffix += 1
                name = f"{column}_input{suffix}"
            renames[column] = name
            used_names.add(name)
    return renames


def add_columns(frame: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Append the columns of `new` to `frame`, whose own are renamed by `clashing_columns`."""
    return frame.rename(resolve_name_conflicts(frame.columns, new.columns)).hstack(new)
