"""The forms that a code takes after typing or a pass through a spreadsheet."""

import re
import unicodedata
from datetime import date
from itertools import accumulate

type DateParts = tuple[int | str, ...]

_DASH = re.compile(r"\s*[-\u2010-\u2015\u2212\xad]+\s*")
_IGNORED_TEXT = re.compile(r"^[\s='\"]+|[\s'\"]+$|[\u200b-\u200f\u2060\ufeff]|^https?://")
_SEPARATOR = re.compile(r"[\W_]+")
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
EXCEL_EPOCH = date(1899, 12, 30)
_MAX_DATE_LENGTH = 30
# For each scheme: its label, with the edition that Metier reads, and the names of its taxonomies.
_SCHEMES = (
    (r"(noc|cnp)([ -]?2021)?", r"noc|cnp"),
    (r"(isco|citp|ciuo)([ -]?08)?", r"isco|esco"),
    (r"(o\*?net-?)?soc([ -]?2018)?|o\*?net", r"soc|onet"),
    (r"anzsco", r"anzsco"),
    (r"kldb([ -]?2010)?", r"kldb"),
    (r"ssoc", r"ssoc"),
    (r"rome", r"rome"),
    (r"cbo", r"cbo"),
)
_LABELLED_CODE = re.compile(r"([a-z*]{3}.{0,12}?)(?: code)?(?: ?[:#] ?| )([a-z]?\d[\w.-]*)")


def normalize_code(value: str) -> str:
    """Return `value` case-folded, with plain hyphens, and without quotes, padding or a URL scheme."""
    folded = unicodedata.normalize("NFKC", value).casefold()
    return _DASH.sub("-", _IGNORED_TEXT.sub("", folded))


def strip_scheme_label(text: str, taxonomy_name: str) -> str:
    """Return `text` without a label such as "noc ", unless `taxonomy_name` is of another scheme."""
    match = _LABELLED_CODE.fullmatch(text)
    if not match:
        return text
    own_labels = [label for label, names in _SCHEMES if re.search(names, taxonomy_name.lower())]
    labels = own_labels or [label for label, _ in _SCHEMES]
    return match[2] if any(re.fullmatch(label, match[1]) for label in labels) else text


def count_alphanumerics(code: str) -> int:
    """Return the width of `code`: its number of letters and digits."""
    return sum(map(str.isalnum, code))


def get_separator_offsets(code: str) -> frozenset[int]:
    """Return the number of letters and digits before each separator: {2, 6} for 15-1252.00."""
    return frozenset(accumulate(map(len, _SEPARATOR.split(code)[:-1])))


def remove_separators(text: str, offsets: frozenset[int]) -> str | None:
    """Return `text` without separators, or None if `offsets` is empty or lacks one of their offsets."""
    if not offsets or not get_separator_offsets(text) <= offsets:
        return None
    return _SEPARATOR.sub("", text).casefold()


def format_as_number(code: str) -> str | None:
    """Return `code` without leading zeros or trailing decimal zeros, or None if it is not a number."""
    if not _NUMBER.fullmatch(code):
        return None
    integer, _, fraction = code.partition(".")
    return f"{integer.lstrip('0') or 0}.{fraction.rstrip('0')}".rstrip(".")


def list_date_variants(code: str) -> list[str | DateParts]:
    """Return the serial number and the `parse_date_parts` of the dates that a code like 11-2021 becomes."""
    month, year = map(int, code.split("-"))
    if not (1 <= month <= 12 and year >= 1000):
        return []
    month_name = _MONTHS[month - 1]
    variants: list[str | DateParts] = []
    if year >= 1900:
        variants.append(str((date(year, month, 1) - EXCEL_EPOCH).days))
    for displayed_year in (year, year % 100):
        variants += [
            (month_name, displayed_year),
            (displayed_year, month_name),
            (1, month_name, displayed_year),
            (month_name, 1, displayed_year),
            (1, month, displayed_year),
            (month, 1, displayed_year),
        ]
    return [*variants, (year, month, 1)]


def parse_date_parts(text: str) -> DateParts:
    """Return the numbers and the month abbreviation in a lower-case date, or () if `text` is not a date."""
    text = re.sub(r"[ t](0?0|12):00(:00(\.0+)?)?( ?am|z)?$", "", text)
    if len(text) > _MAX_DATE_LENGTH or not re.fullmatch(r"\w+([-/., ]+\w+){1,2}", text):
        return ()
    parts = tuple(int(token) if token.isdecimal() else token[:3] for token in re.findall(r"\w+", text))
    words = [part for part in parts if isinstance(part, str)]
    if words:
        return parts if len(words) == 1 and words[0] in _MONTHS else ()
    return parts if re.fullmatch(r"\d+([-/])\d\d?\1\d+|\d\d\.\d\d\.\d\d+", text) else ()
