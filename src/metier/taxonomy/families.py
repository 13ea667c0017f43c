"""A user's job families under the codes of another taxonomy."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

import polars as pl

from metier.errors import MetierError, format_items
from metier.taxonomy.code_resolver import SOC_CODE, CodeResolver
from metier.taxonomy.tree import FAMILY_LEVEL, TaxonomyTree

# Shorter codes, such as 1 and 11, occur in nearly every taxonomy.
_MIN_DISTINCTIVE_LENGTH = 3


def select_parent_taxonomy(
    parents: Collection[str], has_own_roots: bool, candidates: Iterable[TaxonomyTree]
) -> TaxonomyTree | None:
    """Return the first of `candidates` that has all `parents`, or None.

    Args:
        parents: The parents that a table does not list.
        has_own_roots: Whether the table also has rows without a parent. If so, an unlisted parent is more
            likely an omission, and only SOC's codes are distinctive enough.
        candidates: The built-in taxonomies, `soc` first, then the installed ones.

    Raises:
        MetierError: Several candidates have the codes, with different meanings.
    """
    has_soc_codes = sum(bool(SOC_CODE.fullmatch(parent)) for parent in parents) * 2 >= len(parents)
    if not has_soc_codes and (has_own_roots or max(map(len, parents)) < _MIN_DISTINCTIVE_LENGTH):
        return None
    matches: list[tuple[TaxonomyTree, set[str]]] = []
    first_candidate = None
    for candidate in candidates:
        first_candidate = first_candidate or candidate
        resolutions = CodeResolver.from_taxonomy(candidate).resolve_column(parents)
        # A repair that changes the number of digits, such as 2512 to 25-1200, could match any taxonomy.
        codes = [
            code
            for value, (code, _) in resolutions.items()
            if code and _strip_formatting(code) == _strip_formatting(value)
        ]
        if FAMILY_LEVEL not in candidate.levels and len(codes) == len(parents):
            if has_soc_codes:
                return candidate
            matches.append((candidate, {candidate[code].title.casefold() for code in codes}))
    if has_soc_codes:
        return first_candidate  # The caller names the rows whose parent it lacks.
    # ESCO, in any language, has ISCO's groups.
    rivals = [match for match, titles in matches[1:] if titles != matches[0][1]]
    rivals = [rival for rival in rivals if not {rival.name[:4], matches[0][0].name[:4]} <= {"isco", "esco"}]
    if rivals:
        names = format_items(taxonomy.name for taxonomy in [matches[0][0], *rivals])
        raise MetierError(
            f"The parents {format_items(sorted(parents))} are codes of several taxonomies: {names}. "
            "Name one with `parent_taxonomy` when you show or install this one."
        )
    return matches[0][0] if matches else None


def _strip_formatting(code: str) -> str:
    return re.sub(r"\.0+$|\W", "", code).lstrip("0")


def attach_families(families: TaxonomyTree, base: TaxonomyTree, parents: Mapping[str, str]) -> TaxonomyTree:
    """Return `base` with `families` below its default level, or below the deepest of `parents`.

    The occupations of `base` remain occupations, with their titles, so a job that is in no family gets one
    of their codes.

    Args:
        families: The user's own tree.
        base: The taxonomy to extend.
        parents: The code in `base` of the parent of each root of `families` that has one.

    Raises:
        MetierError: The two taxonomies share a code, or `base` already has families.
    """
    if FAMILY_LEVEL in base.levels:
        raise MetierError(f"{base.name} already has job families. Add the rows to its own table.")
    if shared_codes := sorted(code for code in families.node_indices if code in base):
        raise MetierError(
            f"{families.name} has parents from {base.name}, but these of its own codes are also codes of "
            f"{base.name}: {format_items(shared_codes)}. Give them other codes, or list their parents."
        )
    parent_depths = (int(base.depths[base.node_indices[code]]) for code in parents.values())
    last_depth = max(base.get_level_index(None), *parent_depths)
    codes = base.nodes["code"]
    kept_code = pl.col("code").replace_strict(codes, codes.gather(base.ancestors[last_depth]))
    is_kept = pl.Series(base.depths <= last_depth)
    removed_titles = base.nodes.filter(~is_kept).select("code", kind=pl.lit("common"), text="title")
    base_terms = pl.concat([base.terms, removed_titles], how="diagonal").with_columns(code=kept_code)
    family_levels = [FAMILY_LEVEL, *(f"{FAMILY_LEVEL}{n}" for n in range(2, len(families.levels) + 1))]
    family_nodes = families.nodes.with_columns(
        parent=pl.coalesce("parent", pl.col("code").replace_strict(dict(parents), default=None)),
        level=pl.col("level").replace_strict(families.levels, family_levels),
    )
    return TaxonomyTree.build(
        name=families.name,
        release="",
        language=None,
        levels=[*base.levels[: last_depth + 1], *family_levels],
        nodes=pl.concat([base.nodes.filter(is_kept), family_nodes]),
        terms=pl.concat([families.terms, _reassign_terms(base_terms, base, families, parents)]),
        relations=base.relations.filter(pl.col("source").is_in(codes.filter(is_kept).implode())),
    )


def _reassign_terms(
    terms: pl.DataFrame, base: TaxonomyTree, families: TaxonomyTree, parents: Mapping[str, str]
) -> pl.DataFrame:
    """Move each of the `terms` of `base` that names a family to that family.

    A term anywhere names a family if it has the words of one of its titles and no others. A term of the
    family's parent also does if it contains them, or contains the modifiers: "backend" of "backend engineer".
    """
    leaves = families.nodes[families.occupations].select("code", text="title")
    titles = pl.concat([leaves, families.terms.select("code", "text").join(leaves, on="code", how="semi")])
    exact_codes: dict[frozenset[str], str] = {}
    patterns_by_parent: dict[str, list[tuple[frozenset[str], str]]] = defaultdict(list)
    for code, title in titles.iter_rows():
        if not (words := _split_words(title)):
            continue
        exact_codes.setdefault(frozenset(words), code)
        if parent := parents.get(families.path(code)[0].code):
            modifiers = frozenset(words[:-1])
            patterns_by_parent[parent].append((frozenset(words), code))
            if modifiers - set(_split_words(base[parent].title)):
                patterns_by_parent[parent].append((modifiers, code))

    def find_owner(code: str, kind: str, text: str) -> str:
        if kind == "keyword":
            return code
        words = frozenset(_split_words(text))
        matches = [(len(pattern), family) for pattern, family in patterns_by_parent[code] if pattern <= words]
        best_families = {family for length, family in matches if length == max(matches)[0]}
        return exact_codes.get(words) or (best_families.pop() if len(best_families) == 1 else code)

    owners = [find_owner(*row) for row in terms.select("code", "kind", "text").iter_rows()]
    return terms.with_columns(code=pl.Series(owners, dtype=pl.String))


def _split_words(title: str) -> list[str]:
    return [word.removesuffix("s") for word in re.findall(r"\w+", title.casefold())]
