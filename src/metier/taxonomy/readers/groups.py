"""The code structures of ISCO and SOC, and the parsing that several readers share."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from metier.taxonomy.relations import Relation

ISCO_LEVELS = ("major", "sub-major", "minor", "unit")
SOC_LEVELS = ("major", "minor", "broad", "detailed", "onet")
# The three minor groups and the one broad group that are not their members' prefix padded with zeros.
_IRREGULAR_MINOR_PREFIXES = ("15-12", "31-11", "51-51")
_IRREGULAR_BROAD_GROUPS = {"29-122": "29-1210"}
# The OEWS publishes these codes for several detailed occupations of one broad group.
_OEWS_COMBINED_CODES = frozenset(
    ["15-1245", "15-1256", "15-1257", "21-1018", "25-2052", "25-9045", "51-2028", "53-1047"]
)
_WILDCARD_CODE = re.compile(r"(\d\d)-?(?=\w{4}$)(\d*)[xy]+")


def get_soc_parent(code: str) -> str | None:
    """Return the parent of a SOC 2018 or O*NET-SOC 2019 code, or None for a major group."""
    minor_code = code[:5] + "00" if code[:5] in _IRREGULAR_MINOR_PREFIXES else code[:4] + "000"
    broad_code = _IRREGULAR_BROAD_GROUPS.get(code[:6], code[:6] + "0")
    path = [code[:2] + "-0000", minor_code, broad_code, code[:7], code]
    depth = path.index(code)
    return path[depth - 1] if depth else None


def find_combined_soc_groups(text: str, codes: Iterable[str]) -> list[str]:
    """Return the SOC groups that contain all the occupations of a combined code, smallest first.

    Args:
        text: A lower-case value, such as the ACS's 1191xx or the OEWS's 21-1018. Any other gives [].
        codes: The taxonomy's codes.
    """
    if match := _WILDCARD_CODE.fullmatch(text):
        prefix = f"{match[1]}-{match[2]}"
        members = [code for code in codes if code.startswith(prefix) and code[3:7].isdecimal()]
        paths = [_list_soc_path(code) for code in members]
    elif (code := f"{text[:2]}-{text[2:].removeprefix('-')}") in _OEWS_COMBINED_CODES:
        paths = [_list_soc_path(code)[1:]]
    else:
        return []
    return [group for group in paths[0] if all(group in path for path in paths)] if paths else []


def _list_soc_path(code: str) -> list[str]:
    """Return `code` and its SOC ancestors, from the bottom up."""
    parent = get_soc_parent(code)
    return [code, *_list_soc_path(parent)] if parent else [code]


def add_digit_hierarchy(nodes: pl.DataFrame, levels: Sequence[str]) -> pl.DataFrame:
    """Add `parent` and `level` to `nodes`, whose `code` has one more digit at each of `levels`."""
    code = pl.col("code")
    return nodes.with_columns(
        parent=code.str.head(-1).replace("", None),
        level=code.str.len_chars().replace_strict(dict(enumerate(levels, 1)), default=None),
    )


def extract_list_items(table: pl.DataFrame, column: str, bullet_pattern: str) -> pl.DataFrame:
    """Return the `code` and `text` of each item that follows a `bullet_pattern` in the cells of `column`."""
    items = pl.col(column).str.replace_all(bullet_pattern, "\0").str.split("\0").list.slice(1)
    text = pl.col("text").str.replace_all(r"\s+", " ").str.strip_chars(" ;.")
    return table.select("code", text=items).explode("text").with_columns(text).filter(pl.col("text") != "")


def build_task_relations(tasks: pl.DataFrame) -> pl.DataFrame:
    """Return relations for the `code` and `text` of `tasks`, with targets `task:CODE:NUMBER`."""
    number = pl.int_range(1, pl.len() + 1).over("code")
    target = pl.format("task:{}:{}", "code", number)
    return tasks.select(source="code", relation=pl.lit(Relation.TASK.value), target=target, label="text")
