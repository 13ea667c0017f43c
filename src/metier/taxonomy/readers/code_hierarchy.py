"""Inference of a hierarchy from a list of codes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from metier.taxonomy.readers.groups import get_soc_parent

_SOC_CODE = re.compile(r"\d\d-\d{4}")
# Serial numbers fill at least this fraction of their range.
_MIN_SERIAL_DENSITY = 0.7
_MAX_SIBLINGS_PER_DIGIT = 10
# In a padded list, at least this fraction of the codes have a root of the minimum width.
_MIN_ROOT_WIDTH_FRACTION = 0.9


def infer_parents(codes: Collection[str]) -> dict[str, str | None]:
    """Return each code's parent: its longest prefix among `codes`, zero-padded (1400) or not (14)."""
    serial_codes = _find_serial_codes(codes)
    # A prefix that is followed by a separator in any code needs one in all: 1.1 is under 1, and 10 is not.
    delimited_prefixes = {
        code[: separator.start()] for code in codes for separator in re.finditer(r"[\W_]", code)
    }

    def is_parent(prefix: str, code: str) -> bool:
        if prefix not in codes:
            return False
        boundary = code[len(prefix) - 1 : len(prefix) + 1]
        if boundary.isalpha():  # A, AB and ABC are a tree. COOK and COOKERY are two words.
            return prefix[0] in codes
        return not (
            boundary.isdecimal() and ("." in prefix or prefix in delimited_prefixes or prefix in serial_codes)
        )

    parents = {
        code: next((prefix for prefix in _list_prefixes(code) if is_parent(prefix, code)), None)
        for code in codes
    }
    root_codes = [code for code, parent in parents.items() if parent is None and code not in serial_codes]
    padded_parents = _infer_padded_parents(root_codes) if len(set(map(len, root_codes))) == 1 else {}
    # If 10 has 1011 under it, its zero is a digit like any other, and 11 is its sibling.
    return (
        parents
        if set(filter(None, padded_parents.values())) & set(parents.values())
        else parents | padded_parents
    )


def _find_serial_codes(codes: Collection[str]) -> set[str]:
    """Return the codes that are sequence numbers, such as 1 to 40 or A1 to A12, and imply no hierarchy."""
    runs: dict[str, list[str]] = defaultdict(list)
    for code in codes:
        if (prefix := code.rstrip("0123456789")) != code:
            runs[prefix].append(code)
    serial_codes: set[str] = set()
    for prefix, run in runs.items():
        numbers = {int(code[len(prefix) :]) for code in run}
        is_dense = len(numbers) == len(run) >= _MIN_SERIAL_DENSITY * (max(numbers) - min(numbers) + 1)
        if is_dense and (len(run) > _MAX_SIBLINGS_PER_DIGIT or len(set(map(len, run))) > 1):
            serial_codes.update(run)
    return serial_codes


def _list_prefixes(code: str) -> list[str]:
    """Return the proper prefixes of `code`, longest first."""
    return [code[:length] for length in range(len(code) - 1, 0, -1)]


def _infer_padded_parents(codes: list[str]) -> dict[str, str | None]:
    """Return the parents of equal-length `codes` if trailing zeros are padding, and otherwise {}."""
    stems = {code: code.rstrip("0.- ") or code[0] for code in codes}
    groups = {stem: code for code, stem in stems.items()}
    parents = {
        code: next((groups[prefix] for prefix in _list_prefixes(stems[code]) if prefix in groups), None)
        for code in codes
    }
    # Codes of one level may end in zero too (NOC's 21230 and 21231). Padded lists have short roots.
    root_width_counts = Counter(
        len(next(prefix for prefix in [*_list_prefixes(stem)[::-1], stem] if prefix in groups))
        for stem in groups
    )
    root_width = min(root_width_counts)
    if root_width * 2 > len(codes[0]) + 1 or root_width_counts[root_width] < _MIN_ROOT_WIDTH_FRACTION * len(
        groups
    ):
        return {}
    return parents | {
        code: get_soc_parent(code)
        for code in codes
        if _SOC_CODE.fullmatch(code) and get_soc_parent(code) in stems
    }


def find_codes_missing_zero(codes: Collection[str]) -> list[str]:
    """Return the integer codes one digit shorter than the longest, unless they form a level of groups."""
    max_length = max(map(len, codes))
    short_codes = {code for code in codes if len(code) == max_length - 1}
    full_codes = [code for code in codes if len(code) == max_length]
    # A short code can be a prefix by chance (210 and 2101). A real level covers most of the full codes.
    is_level = sum(code[:-1] in short_codes for code in full_codes) * 2 >= len(full_codes)
    return [] if is_level or _find_serial_codes(codes) else sorted(short_codes)
