"""A taxonomy inferred from the prefixes of the labels, for users who have no list of their codes."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import polars as pl

from metier.errors import MetierError, format_items
from metier.tables import cast_to_text
from metier.taxonomy.taxonomy import Taxonomy


def parse_levels(levels: str | Sequence[int]) -> list[int]:
    """Return the prefix lengths in `levels`, which must be positive and strictly increasing."""
    items = levels.replace(",", " ").split() if isinstance(levels, str) else list(map(str, levels))
    lengths = [int(item) if item.isdecimal() else 0 for item in items]
    if not lengths or lengths[0] < 1 or lengths != sorted(set(lengths)):
        raise MetierError(f'`levels` must be increasing prefix lengths, such as 1,2,4; got "{levels}".')
    return lengths


def build_code_tree(labels: pl.Series, prefix_lengths: list[int]) -> Taxonomy:
    """Return a taxonomy of the codes in `labels`, in which each node's title is its code.

    Args:
        labels: Codes, lists of codes, or codes joined by "|".
        prefix_lengths: One level for each, counted in letters and digits. Longer codes form a last level.
    """
    codes = _list_distinct_codes(labels)
    if not codes:
        raise MetierError(f'The column "{labels.name}" holds no labels.')
    max_length = max(map(_count_alphanumerics, codes))
    if prefix_lengths and prefix_lengths[-1] > max_length:
        raise MetierError(
            f"`levels` goes to {prefix_lengths[-1]} characters, but the longest code has {max_length}."
        )
    group_lengths = [length for length in prefix_lengths if length < max_length]
    _check_leading_zeros(codes, group_lengths, max_length)

    levels = [f"level{depth + 1}" for depth in range(len(group_lengths) + 1)]
    nodes: dict[str, tuple[str | None, str]] = {}
    for code in codes:
        prefixes = [
            _get_prefix(code, length) for length in group_lengths if length < _count_alphanumerics(code)
        ]
        for depth, (parent, node) in enumerate(pairwise([None, *prefixes, code])):
            nodes[str(node)] = parent, levels[depth]
    rows = [(code, code, parent, level) for code, (parent, level) in nodes.items()]
    schema = dict.fromkeys(("code", "title", "parent", "level"), pl.String)
    return Taxonomy.build(
        name="codes",
        release=hashlib.sha256(repr(sorted(nodes.items())).encode()).hexdigest()[:8],
        language=None,
        levels=levels,
        nodes=pl.DataFrame(rows, schema, orient="row"),
    )


def assign_frequent_titles(taxonomy: Taxonomy, codes: list[str], titles: list[str]) -> Taxonomy:
    """Return `taxonomy` with each of `codes` titled by the most frequent of its rows' `titles`."""
    rows = pl.DataFrame({"code": codes, "title": titles})
    rows = rows.with_columns(pl.col("title").str.replace_all(r"\s+", " ").str.strip_chars())
    counts = rows.filter(pl.col("title") != "").group_by("code", "title").len()
    ranked = counts.sort(-pl.col("len").cast(int), pl.col("title").str.len_chars(), "title")
    title_by_code = dict(ranked.unique("code", keep="first").select("code", "title").iter_rows())
    return replace(taxonomy, nodes=taxonomy.nodes.with_columns(title=pl.col("code").replace(title_by_code)))


def _list_distinct_codes(labels: pl.Series) -> list[str]:
    """Return the sorted codes. Of variants that differ only in case, the most frequent is kept."""
    cells = labels.explode() if labels.dtype.is_nested() else labels
    codes = cast_to_text(cells).str.split("|").explode().str.strip_chars()
    codes = codes.str.replace(r"^(\d+)\.0$", "$1").drop_nulls()
    counts = codes.filter(~codes.str.to_lowercase().is_in(["", "none"])).value_counts(sort=True)
    return sorted({code.casefold(): code for code, _ in reversed(counts.rows())}.values())


def _count_alphanumerics(code: str) -> int:
    return sum(map(str.isalnum, code))


def _get_prefix(code: str, length: int) -> str:
    """Return the shortest prefix of `code` that has `length` letters and digits."""
    cumulative_lengths = list(accumulate(int(character.isalnum()) for character in code))
    return code[: cumulative_lengths.index(length) + 1]


def _check_leading_zeros(codes: list[str], group_lengths: list[int], max_length: int) -> None:
    """Reject codes that were probably stored as numbers: 0110 becomes 110, which would join group 1."""
    irregular_codes = [code for code in codes if len(code) not in (*group_lengths, max_length)]
    if irregular_codes and group_lengths and all(code.isdecimal() and code[0] != "0" for code in codes):
        raise MetierError(
            "These codes fit none of the levels, and may have lost a leading zero: "
            f"{format_items(irregular_codes)}. "
            "Write them in full, and keep the column as text; or add their length to `levels`."
        )
