"""The codes of one side of a crosswalk, and the hierarchy that is inferred from them.

Crosswalks list no groups, but SOC, ISCO and dotted codes contain the codes of their ancestors.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import polars as pl

from metier.taxonomy.builtin import SOC_LEVELS, get_soc_parent
from metier.taxonomy.code_resolver import CodeResolution, CodeResolver
from metier.taxonomy.skill_levels import is_isco_taxonomy
from metier.taxonomy.taxonomy import Taxonomy

# The Census Bureau writes X as a wildcard for the rest of a group.
SOC_PATTERN = re.compile(r"\d\d-\d[\dX]{3}(\.\d\d)?")
SOC_CODE_LENGTH = len("15-1252")
# ISCO's unit groups 0110, 0210 and 0310, without the leading zero.
ARMED_FORCES_CODES = ("110", "210", "310")
_ISCO_PATTERN = re.compile(r"\d{1,4}|\d{4}(\.\d+)+")
_DOTTED_PATTERN = re.compile(r"\d(\.\d+)*")
_ISCO_LEVELS = ("major", "sub-major", "minor", "unit", "occupation")
_DOTTED_LEVELS = ("1", "2", "3", "4", "5", "6")
_SOC_DETAILED_DEPTH = 3
_ISCO_OCCUPATION_DEPTH = 4
# A side with this many codes is assumed to list its whole taxonomy, so its groups are complete.
_MIN_COMPLETE_CODE_COUNT = 300
_MIN_SOC_2018_FRACTION = 0.98
_MIN_ISCO_08_FRACTION = 0.9
_OLD_ISCO_NAME = re.compile(r"(?<!\d)(19)?[568]8(?!\d)")
# A listed group is an outlier if its level has less than this fraction of the listed codes.
_MAX_OUTLIER_LEVEL_FRACTION = 0.01


@cache
def load_builtin_soc() -> Taxonomy:
    """Return the built-in SOC 2018 taxonomy, which is loaded once."""
    return Taxonomy.load("soc")


@cache
def load_builtin_isco() -> Taxonomy:
    """Return the ISCO-08 taxonomy, which is loaded once."""
    return Taxonomy.load("isco")


def is_isco(name: str, codes: Collection[str]) -> bool:
    """Return whether a side's `name` and `codes` are both ISCO's. Census codes have four digits too."""
    return bool(re.search("(?i)[ie]sco|ciuo|citp", name)) and _is_majority_match(_ISCO_PATTERN, codes)


@dataclass(frozen=True, eq=False)
class CodeSystem:
    """One side of a crosswalk.

    Attributes:
        name: The side's name in messages.
        titles: The title, or None, of every code that the crosswalk lists.
        aliases: The code for each alternative identifier, such as a URI or a CURIE.
        user_taxonomy: The taxonomy that the user specified for this side.
    """

    name: str
    titles: Mapping[str, str | None]
    aliases: Mapping[str, str] = field(default_factory=dict)
    user_taxonomy: Taxonomy | None = None

    @cached_property
    def official_taxonomy(self) -> Taxonomy | None:
        """`user_taxonomy`, or else the built-in taxonomy if the codes are SOC 2018."""
        if self.user_taxonomy or not self.is_soc or re.search("2000|2010", self.name):
            return self.user_taxonomy
        soc = load_builtin_soc()
        match_count = sum(code in soc or "X" in code for code in self.titles)
        return soc if match_count >= _MIN_SOC_2018_FRACTION * len(self.titles) else None

    @cached_property
    def reference_taxonomy(self) -> Taxonomy | None:
        """`official_taxonomy`, or else ISCO-08 if the codes are its groups. It has the unlisted codes too."""
        if self.official_taxonomy or not self.is_isco_08 or any("." in code for code in self.titles):
            return self.official_taxonomy
        return load_builtin_isco()

    @property
    def scoring_taxonomy(self) -> Taxonomy:
        """The taxonomy that job titles are coded to."""
        return self.reference_taxonomy or self.tree

    @cached_property
    def complete_tree(self) -> Taxonomy:
        """`tree` with all codes of `reference_taxonomy`."""
        if self.reference_taxonomy is self.official_taxonomy:
            return self.tree
        return _infer_hierarchy(self.name, self.titles, self.reference_taxonomy)

    @cached_property
    def is_isco_08(self) -> bool:
        """Whether the codes are ISCO-08's or ESCO's, and not those of an earlier ISCO."""
        if self.user_taxonomy:
            return is_isco_taxonomy(self.user_taxonomy)
        if not self._is_isco or _OLD_ISCO_NAME.search(self.name):
            return False
        match_count = sum(code.partition(".")[0] in load_builtin_isco() for code in self.titles)
        return match_count >= _MIN_ISCO_08_FRACTION * len(self.titles)

    @cached_property
    def is_soc(self) -> bool:
        """Whether most codes have the format of SOC, of any release."""
        return _is_majority_match(SOC_PATTERN, self.titles)

    @cached_property
    def tree(self) -> Taxonomy:
        """A taxonomy that contains every listed code and its ancestors."""
        return _infer_hierarchy(self.name, self.titles, self.official_taxonomy)

    @cached_property
    def labels(self) -> pl.DataFrame:
        """Each node's `code`, `uri` and `title`. Only `user_taxonomy` overrides the crosswalk's titles."""
        title = pl.when(pl.col("title") != pl.col("code")).then("title")
        if self.user_taxonomy:
            return self.tree.nodes.select("code", "uri", title=title)
        return self.tree.nodes.select("code", "uri", title=pl.coalesce(self.get_titles("code"), title))

    @cached_property
    def children(self) -> Mapping[str | None, list[str]]:
        """The child codes of each group of `tree`. The key None has the top level."""
        children = defaultdict(list)
        for code, parent in self.tree.nodes.select("code", "parent").iter_rows():
            children[parent].append(code)
        return dict(children)

    def get_titles(self, code_column: str) -> pl.Expr:
        """Return the expression for the crosswalk's title of each code in `code_column`, or null."""
        return pl.col(code_column).replace_strict(self.titles, default=None, return_dtype=pl.String)

    def get_depth(self, code: str) -> int:
        """Return the depth of `code` in `tree`, from 0 at the top."""
        return int(self.tree.depths[self.tree.node_indices[code]])

    def resolve_codes(self, values: Collection[str], *, numeric: bool = False) -> dict[str, CodeResolution]:
        """Return the resolution of each of a column's distinct `values`.

        Args:
            values: Codes, aliases or damaged codes.
            numeric: Whether the column was stored as numbers.
        """
        resolutions = self._resolver.resolve_column(values, numeric=numeric)
        if not self._is_isco or any("." in code for code in self.tree.node_indices):
            return resolutions
        width = max(len(code) for code in self.tree.node_indices if code.isdecimal())
        for value in values:
            group = _truncate_isco_code(value, width) if resolutions[value].is_unknown else None
            if group in self._resolver.codes:
                resolutions[value] = CodeResolution(group, None)
        return resolutions

    def find_covering_codes(self, code: str) -> list[tuple[str | None, str]]:
        """Return the listed codes that represent the node `code` of `tree`.

        Returns:
            Pairs of a listed code and its relation to the node: "exact", "narrow" or "broad".
            A code of None represents the node's descendants that the crosswalk does not list.
        """
        if code in self.titles and code not in self._outlier_groups:
            return [(code, "exact")]
        if code in self._groups:
            return self._find_listed_descendants(code)
        if ancestors := [node.code for node in self.tree.path(code) if node.code in self.titles]:
            return [(ancestors[-1], "broad")]
        return [(wildcard, "broad") for wildcard in self._wildcards if code.startswith(wildcard.rstrip("X"))]

    def _find_listed_descendants(self, group: str) -> list[tuple[str | None, str]]:
        descendants: list[str | None] = [group] if group in self.titles else []
        for child in self.children[group]:
            descendants += [code for code, _ in self.find_covering_codes(child)] or [None]
        descendants = list(dict.fromkeys(descendants))
        relation = "narrow" if len(descendants) > 1 else "exact"
        # A six-digit SOC code is complete without O*NET's occupations under it.
        is_above_default_level = self.get_depth(group) < self.tree.get_level_index(None)
        return [(code, relation) for code in descendants if code or is_above_default_level]

    @cached_property
    def _resolver(self) -> CodeResolver:
        is_complete = self.official_taxonomy or len(self.titles) >= _MIN_COMPLETE_CODE_COUNT
        codes = self.tree.node_indices if is_complete else self.titles
        numeric_codes = [code for code in self.titles if code.isdecimal()]
        has_leading_zeros = self._is_isco or any(code.startswith("0") for code in numeric_codes)
        aliases = dict(self.tree.nodes.select("uri", "code").drop_nulls().iter_rows()) | dict(self.aliases)
        if not has_leading_zeros and not self.official_taxonomy:
            # The crosswalk itself may have lost its leading zeros.
            width = max(map(len, numeric_codes), default=0)
            aliases |= {code.zfill(width): code for code in numeric_codes}
        aliases = {alias: code for alias, code in aliases.items() if alias not in codes}
        groups = None if has_leading_zeros else self.tree.nodes["parent"].drop_nulls()
        return CodeResolver(codes, aliases, groups=groups)

    @cached_property
    def _is_isco(self) -> bool:
        return is_isco(self.name, self.titles)

    @cached_property
    def _groups(self) -> frozenset[str]:
        """The ancestors of the listed codes."""
        parents = dict(self.tree.nodes.select("code", "parent").iter_rows())
        groups: set[str] = set()
        frontier = set(self.titles)
        while frontier := {parents[code] for code in frontier} - {None} - groups:
            groups |= frontier
        return frozenset(groups)

    @cached_property
    def _outlier_groups(self) -> frozenset[str]:
        """Groups of a rarely listed level, such as the BLS's ISCO 211. Their descendants' links apply too."""
        depths = {code: self.get_depth(code) for code in self.titles}
        code_counts = Counter(depths.values())
        limit = _MAX_OUTLIER_LEVEL_FRACTION * len(depths)
        return frozenset(code for code in self._groups & set(depths) if code_counts[depths[code]] < limit)

    @cached_property
    def _wildcards(self) -> list[str]:
        return [code for code in self.titles if self.is_soc and code.endswith("X")]


def _is_majority_match(pattern: re.Pattern[str], codes: Collection[str]) -> bool:
    return sum(bool(pattern.fullmatch(code)) for code in codes) > len(codes) / 2


def _truncate_isco_code(value: str, width: int) -> str | None:
    """Return the `width`-digit group of a finer ISCO or ESCO code, or None for any other `value`."""
    match = re.fullmatch(r"\s*(\d{3,4})(\.\d+)*\s*", value)
    if not match:
        return None
    digits, suffix = match.groups()
    if not suffix and len(digits) <= width:
        return None
    unit_group = digits.zfill(4) if suffix or digits in ARMED_FORCES_CODES else digits
    return unit_group[:width]


class _Position(NamedTuple):
    """A node's parent, and its depth from 0 at the top."""

    parent: str | None
    depth: int


def _infer_hierarchy(name: str, titles: Mapping[str, str | None], official: Taxonomy | None) -> Taxonomy:
    """Return `official`, if any, with the missing codes of `titles`. A missing title becomes the code."""
    levels, get_position = _select_code_format(name, titles)
    if official:
        levels = official.levels
    official_codes = official.node_indices if official else {}
    added_nodes: dict[str, tuple[str, str, str | None, str]] = {}
    for listed_code in titles:
        code: str | None = listed_code
        while code is not None and code not in official_codes and code not in added_nodes:
            parent, depth = get_position(code)
            added_nodes[code] = (code, titles.get(code) or code, parent, levels[min(depth, len(levels) - 1)])
            code = parent
    if official and not added_nodes:
        return official
    schema = dict.fromkeys(("code", "title", "parent", "level"), pl.String)
    nodes = pl.DataFrame(list(added_nodes.values()), schema=schema, orient="row")
    default_level: str | None
    if official:
        nodes = pl.concat([official.nodes, nodes], how="diagonal")
        default_level = official.default_level
    else:
        max_depth = max(map(levels.index, nodes["level"].unique()))
        levels = levels[: max_depth + 1]
        default_level = "detailed" if "detailed" in levels else None
    return Taxonomy.build(
        name=name, release="", language=None, levels=levels, nodes=nodes, default_level=default_level
    )


def _select_code_format(
    name: str, codes: Collection[str]
) -> tuple[tuple[str, ...], Callable[[str], _Position]]:
    """Return the level names of `codes`, and the function that gives a code's position."""
    if _is_majority_match(SOC_PATTERN, codes):
        return SOC_LEVELS, _get_soc_position
    if is_isco(name, codes):
        return _ISCO_LEVELS, _get_isco_position
    if _is_majority_match(_DOTTED_PATTERN, codes):
        return _DOTTED_LEVELS, lambda code: _Position(code.rpartition(".")[0] or None, code.count("."))
    return ("code",), lambda code: _Position(None, len(_ISCO_LEVELS))


def _get_soc_position(code: str) -> _Position:
    if not SOC_PATTERN.fullmatch(code):
        return _Position(None, _SOC_DETAILED_DEPTH)
    if "X" in code:
        return _Position(code.replace("X", "0"), _SOC_DETAILED_DEPTH)
    # 15-1100 is the only minor group of SOC 2010 that SOC 2018's rule does not produce.
    parent: str | None
    if code == "15-1100":
        parent = "15-0000"
    elif re.fullmatch(r"15-11\d0", code):
        parent = "15-1100"
    else:
        parent = get_soc_parent(code)
    return _Position(parent, _get_soc_position(parent).depth + 1 if parent else 0)


def _get_isco_position(code: str) -> _Position:
    if not _ISCO_PATTERN.fullmatch(code):
        return _Position(None, _ISCO_OCCUPATION_DEPTH)
    if "." in code:
        return _Position(code.rpartition(".")[0], _ISCO_OCCUPATION_DEPTH)
    return _Position(code[:-1] or None, len(code) - 1)
