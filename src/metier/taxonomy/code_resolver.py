"""Resolution of codes that were read as numbers, converted to dates, padded, truncated or combined."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import polars as pl

from metier.errors import MetierError, format_items
from metier.taxonomy.code_variants import (
    DateParts,
    count_alphanumerics,
    format_as_number,
    get_separator_offsets,
    list_date_variants,
    normalize_code,
    parse_date_parts,
    remove_separators,
    strip_scheme_label,
)
from metier.taxonomy.readers.groups import find_combined_soc_groups
from metier.taxonomy.tree import TaxonomyTree

SOC_CODE = re.compile(r"\d\d-\d{4}(\.\d\d)?")
_SOC_CODE_LENGTH = len("15-1252")
# A column is at one level if this many distinct codes, and all its unambiguous ones, have one width.
_MIN_CODES_FOR_WIDTH = 3
_MAX_VALUES_SHOWN = 8
_MAX_ROWS_SHOWN = 5
_MAX_VALUE_LENGTH_SHOWN = 90


class CodeResolution(NamedTuple):
    """The result of resolving one value.

    Attributes:
        code: The code, or None if there is none or several.
        cause: Why `code` is None, as a predicate that follows the value in a message.
    """

    code: str | None
    cause: str | None

    @property
    def is_unknown(self) -> bool:
        """Whether no code matches, as opposed to one or several."""
        return self.code is None


class _AmbiguousResolution(CodeResolution):
    """Several codes match. A subclass and not a field, because callers unpack a resolution as a pair."""

    __slots__ = ()

    @property
    def is_unknown(self) -> bool:
        return False


class _Corruption(Enum):
    NONE = auto()
    SPELLING = auto()
    LOST_ZEROS = auto()
    PADDING = auto()
    DATE = auto()


_ZERO_CORRUPTIONS = (_Corruption.LOST_ZEROS, _Corruption.PADDING)


class _Candidate(NamedTuple):
    """A code that a value may stand for. `width` counts the value's digits before the corruption."""

    code: str
    corruption: _Corruption
    width: int


class _ColumnEvidence(NamedTuple):
    """What a column's other values show. `width` is that of all its unambiguous codes, if they agree."""

    width: int | None
    is_width_certain: bool
    has_lost_zeros: bool
    has_kept_zeros: bool


class CodeResolver:
    """Maps values to codes, and repairs a value only if the list of codes leaves one candidate.

    Args:
        codes: The valid codes.
        aliases: The code of each alternative identifier, such as a URI.
        groups: The codes that may be padded with trailing zeros; all by default. Restricting them keeps
            a missing 50 from resolving to 5 among the codes 1 to 99.
        name: The taxonomy's name, if known. "NOC 2171" is not a code of a taxonomy named `isco`.
        allow_combined: Whether a combined SOC code, such as 1191XX, resolves to the group that contains it.
    """

    def __init__(
        self,
        codes: Iterable[str],
        aliases: Mapping[str, str] | None = None,
        *,
        groups: Iterable[str] | None = None,
        name: str = "",
        allow_combined: bool = True,
    ) -> None:
        self._allow_combined = allow_combined
        self._name = name
        self.codes = frozenset(codes)
        self._groups = self.codes if groups is None else frozenset(groups)
        self._aliases = aliases or {}

    @classmethod
    def from_taxonomy(cls, taxonomy: TaxonomyTree, *, allow_combined: bool = False) -> CodeResolver:
        """Return a resolver for the codes and URIs of `taxonomy`.

        `allow_combined` is off by default, because a combined code's wage or link is not its whole group's.
        """
        uris = dict(taxonomy.nodes.select("uri", "code").drop_nulls().iter_rows())
        return cls(
            taxonomy.node_indices,
            uris,
            groups=taxonomy.nodes["parent"].drop_nulls(),
            name=taxonomy.name,
            allow_combined=allow_combined,
        )

    def resolve(self, value: str) -> CodeResolution:
        """Resolve a single value. `resolve_column` resolves more values if their column is available."""
        return self.resolve_column([value])[value]

    def resolve_column(self, values: Iterable[str], *, numeric: bool = False) -> dict[str, CodeResolution]:
        """Return the resolution of each distinct value of a column.

        The other values disambiguate one with several candidates: ISCO's `11` is 011 among three-digit
        codes, and ESCO's `2512.1` may be 2512.10 if the column has lost zeros.

        Args:
            values: The column's cells as text.
            numeric: Whether the column was stored as numbers.
        """
        candidates_by_value = {value: self._find_candidates(value) for value in values}
        evidence = _collect_evidence(candidates_by_value, numeric)
        return {
            value: _build_resolution(value, _filter_candidates(candidates, evidence))
            for value, candidates in candidates_by_value.items()
        }

    def _find_candidates(self, value: str) -> list[_Candidate]:
        """Return each code that could have become `value`, least corrupted first."""
        text = normalize_code(value)
        if text not in self._variant_index:
            text = strip_scheme_label(text, self._name)
        text = re.sub(r"^([0-9]+),([0-9]{1,2})$", r"\1.\2", text)
        candidates = []
        if value in self.codes:
            candidates.append(_Candidate(value, _Corruption.NONE, count_alphanumerics(value)))
        for variant in dict.fromkeys([text, re.sub(r"^([0-9]+)\.0+$", r"\1", text)]):
            candidates += self._variant_index.get(variant, ())
            compact = remove_separators(variant, self._separator_offsets)
            if compact is not None and compact != variant:
                matches = self._variant_index.get(compact, ())
                candidates += (match for match in matches if match.corruption is _Corruption.SPELLING)
        soc_code = text[:_SOC_CODE_LENGTH]
        if (
            not candidates
            and SOC_CODE.fullmatch(text)
            and soc_code in self.codes
            and not self._has_onet_codes
        ):
            candidates = [_Candidate(soc_code, _Corruption.SPELLING, count_alphanumerics(soc_code))]
        if not candidates and self._allow_combined:
            groups = [group for group in find_combined_soc_groups(text, self.codes) if group in self.codes]
            candidates = [
                _Candidate(group, _Corruption.SPELLING, count_alphanumerics(group)) for group in groups[:1]
            ]
        first_candidates: dict[str, _Candidate] = {}
        for candidate in candidates or self._variant_index.get(parse_date_parts(text), []):
            first_candidates.setdefault(candidate.code, candidate)
        return list(first_candidates.values())

    @cached_property
    def _variant_index(self) -> dict[str | DateParts, list[_Candidate]]:
        """The candidates of every variant of every code."""
        index: dict[str | DateParts, list[_Candidate]] = defaultdict(list)
        codes = sorted(self.codes)
        for name, code in (*zip(codes, codes, strict=True), *self._aliases.items()):
            index[normalize_code(name)].append(_Candidate(code, _Corruption.NONE, count_alphanumerics(code)))
        for code in codes:
            number = format_as_number(code)
            if number is not None and number != code:
                index[number].append(_Candidate(code, _Corruption.LOST_ZEROS, count_alphanumerics(code)))
        widths = sorted({len(code) for code in codes if code.isdecimal()}, reverse=True)
        for code in codes:
            variants = self._iter_padded(code, widths) if code.isdecimal() else self._iter_respelled(code)
            for variant, candidate in variants:
                index[variant].append(candidate)
        return dict(index)

    def _iter_padded(self, code: str, widths: list[int]) -> Iterator[tuple[str | DateParts, _Candidate]]:
        """Yield the variants of a group's `code` with trailing zeros up to each of `widths`."""
        for width in widths:
            padded = code.ljust(width, "0")
            if code in self._groups and padded not in self.codes:
                candidate = _Candidate(code, _Corruption.PADDING, width)
                yield padded, candidate
                yield str(int(padded)), candidate

    def _iter_respelled(self, code: str) -> Iterator[tuple[str | DateParts, _Candidate]]:
        """Yield `code` without separators and, for SOC, with or without ".00", truncated and as dates."""
        names = [code]
        if SOC_CODE.fullmatch(code):
            equivalent = code.removesuffix(".00") if len(code) > _SOC_CODE_LENGTH else f"{code}.00"
            if equivalent not in self.codes:
                names.append(equivalent)
        candidate = _Candidate(code, _Corruption.SPELLING, count_alphanumerics(code))
        for name in names:
            for variant in (name, remove_separators(name, self._separator_offsets)):
                if variant:
                    yield variant, candidate
            if len(name) == _SOC_CODE_LENGTH and SOC_CODE.fullmatch(name):
                for length in range(len(name.rstrip("0")), _SOC_CODE_LENGTH):
                    yield name[:length].rstrip("-"), candidate
                for date_variant in list_date_variants(name):
                    yield date_variant, candidate._replace(corruption=_Corruption.DATE)

    @cached_property
    def _has_onet_codes(self) -> bool:
        return any(len(code) > _SOC_CODE_LENGTH and SOC_CODE.fullmatch(code) for code in self.codes)

    @cached_property
    def _separator_offsets(self) -> frozenset[int]:
        """The offsets at which all codes have separators. Empty if they vary, as in ESCO."""
        if all(SOC_CODE.fullmatch(code) for code in self.codes):
            return get_separator_offsets("15-1252.00")
        layouts = {(get_separator_offsets(code), count_alphanumerics(code)) for code in self.codes}
        all_offsets = frozenset().union(*(offsets for offsets, _ in layouts))
        is_fixed = all(
            offsets == {offset for offset in all_offsets if offset < width} for offsets, width in layouts
        )
        return all_offsets if is_fixed else frozenset()


def _collect_evidence(candidates_by_value: Mapping[str, list[_Candidate]], numeric: bool) -> _ColumnEvidence:
    unambiguous = {
        value: candidates[0] for value, candidates in candidates_by_value.items() if len(candidates) == 1
    }
    widths = [candidate.width for candidate in set(unambiguous.values())]
    has_lost_zeros = numeric or any(
        candidate.corruption is _Corruption.LOST_ZEROS or normalize_code(value) == f"{candidate.code}.0"
        for value, candidate in unambiguous.items()
    )
    has_kept_zeros = not has_lost_zeros and any(
        candidates and format_as_number(value) not in (None, value)
        for value, candidates in candidates_by_value.items()
    )
    return _ColumnEvidence(
        width=widths[0] if len(set(widths)) == 1 else None,
        is_width_certain=len(widths) >= _MIN_CODES_FOR_WIDTH,
        has_lost_zeros=has_lost_zeros,
        has_kept_zeros=has_kept_zeros,
    )


def _filter_candidates(candidates: list[_Candidate], evidence: _ColumnEvidence) -> list[_Candidate]:
    """Drop the `candidates` that contradict `evidence`."""
    if len(candidates) <= 1:
        return candidates
    first = candidates[0]
    is_exact = first.corruption is _Corruption.NONE
    if is_exact:
        candidates = [first, *(other for other in candidates if other.corruption in _ZERO_CORRUPTIONS)]
        if evidence.has_kept_zeros or len(candidates) == 1:
            return [first]
    elif first.corruption not in _ZERO_CORRUPTIONS:
        return candidates
    if "." in first.code:
        return candidates if evidence.has_lost_zeros or not is_exact else [first]
    if same_width := [candidate for candidate in candidates if candidate.width == evidence.width]:
        return same_width if evidence.is_width_certain or first in same_width else [first, *same_width]
    if is_exact:
        return candidates if evidence.has_lost_zeros and evidence.width is None else [first]
    # Without evidence, assume that a code of full width lost its zeros: 110 is 0110.
    max_width = max(candidate.width for candidate in candidates)
    return [candidate for candidate in candidates if candidate.width == max_width]


def _build_resolution(value: str, candidates: list[_Candidate]) -> CodeResolution:
    if len(candidates) == 1:
        return CodeResolution(candidates[0].code, None)
    if candidates:
        corruptions = {candidate.corruption for candidate in candidates}
        cause = "has lost its formatting"
        if _Corruption.DATE in corruptions:
            cause = "was turned into a date by a spreadsheet"
        elif corruptions.intersection(_ZERO_CORRUPTIONS):
            cause = "seems to have been read as a number"
        codes = " or ".join(sorted(candidate.code for candidate in candidates))
        return _AmbiguousResolution(None, f"{cause}, and may be {codes}")
    if len(parse_date_parts(normalize_code(value))) > 1:
        return CodeResolution(None, "looks like a date, but not one that a known code turns into")
    return CodeResolution(None, "is not a known code" if value.strip() else "is empty")


def group_rows_by_value(cells: pl.DataFrame) -> pl.DataFrame:
    """Return each distinct `value` of `cells`, with its first `row` numbers as `rows`, and its `count`."""
    return cells.group_by("value", maintain_order=True).agg(
        rows=pl.col("row").head(_MAX_ROWS_SHOWN), count=pl.len()
    )


def describe_values(values: pl.DataFrame) -> list[str]:
    """Return message lines for the first `values`: a result of `group_rows_by_value` with a `note` added."""
    lines = []
    shown_values = values.select("value", "note", "rows", "count").head(_MAX_VALUES_SHOWN)
    for value, note, rows, count in shown_values.iter_rows():
        noun = "rows" if count > 1 else "row"
        remainder = f" and {count - len(rows):,} more" if count > len(rows) else ""
        lines.append(f'  "{value[:_MAX_VALUE_LENGTH_SHOWN]}" {note} ({noun} {format_items(rows)}{remainder})')
    if values.height > _MAX_VALUES_SHOWN:
        lines.append(f"  and {values.height - _MAX_VALUES_SHOWN:,} more values")
    return lines


def resolve_labels(
    values: pl.Series, taxonomy: TaxonomyTree, *, source: str, first_row: int = 2, drop_unknown: bool = False
) -> pl.Series:
    """Return the list of codes in each label.

    Args:
        values: The labels: codes of any type, several codes joined by "|", or lists of codes.
        taxonomy: The taxonomy of the codes.
        source: The table's name in messages.
        first_row: The row number of the first label in messages.
        drop_unknown: Whether to omit a code that does not resolve, instead of raising `MetierError`.
    """
    is_list = values.dtype.is_nested()
    lists = values.cast(pl.List(pl.String)) if is_list else values.cast(pl.String).str.split("|")
    cells = (
        pl.DataFrame({"value": lists})
        .with_row_index("row", first_row)
        .explode("value")
        .with_columns(pl.col("value").str.strip_chars())
        .filter(pl.col("value") != "", (pl.col("value") != "NaN") | (not values.dtype.is_float()))
    )
    resolver = CodeResolver.from_taxonomy(taxonomy, allow_combined=True)
    resolutions = resolver.resolve_column(cells["value"].unique(), numeric=values.dtype.is_numeric())
    causes = {value: resolution.cause for value, resolution in resolutions.items() if resolution.cause}
    if causes and not drop_unknown:
        invalid_values = group_rows_by_value(cells.filter(pl.col("value").is_in(list(causes))))
        lines = describe_values(invalid_values.with_columns(note=pl.col("value").replace(causes)))
        heading = f"{source} has labels that are not codes of {taxonomy.name} {taxonomy.release}:"
        advice = "Correct them, and store the column as text so that a spreadsheet does not convert it."
        raise MetierError("\n".join([heading, *lines, advice]))
    codes = {
        value: resolution.code for value, resolution in resolutions.items() if resolution.code is not None
    }
    code = pl.element().str.strip_chars().replace_strict(codes, default=None, return_dtype=pl.String)
    return lists.fill_null([]).list.eval(code).list.drop_nulls().list.unique(maintain_order=True)
