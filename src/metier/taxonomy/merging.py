"""Adding the titles of one taxonomy to another: ESCO's to ISCO, and those of ESCO's other languages."""

import re
from dataclasses import replace

import polars as pl

from metier.errors import MetierError
from metier.taxonomy.genders import split_gendered_terms
from metier.taxonomy.readers.esco import OCCUPATION_LEVEL, UNTITLED_GROUP_PREFIX
from metier.taxonomy.registry import list_installed_names, read_installed_titles
from metier.taxonomy.tree import TaxonomyTree

_ESCO_NAME = re.compile(r"esco(:[a-z]{2})?")
# Unrelated classifications share some codes by chance, such as 1 and 11.
_MIN_SHARED_CODE_FRACTION = 0.9


def with_titles_from[T: TaxonomyTree](taxonomy: T, other: TaxonomyTree) -> T:
    """Return `taxonomy` with the titles of `other`, which refines it as ESCO refines ISCO.

    Each title goes to its own code or, if `taxonomy` lacks that, to the nearest ancestor that it has.

    Raises:
        MetierError: The two taxonomies are not built on the same codes.
    """
    _check_shared_codes(taxonomy, other)
    official_titles = other.nodes[other.occupations].select("code", kind=pl.lit("common"), text="title")
    unlisted_titles = split_gendered_terms(official_titles).join(
        other.terms.select("code", "text"), on=["code", "text"], how="anti", maintain_order="left"
    )
    added_terms = pl.concat([other.terms.drop("industry"), unlisted_titles]).with_columns(
        pl.col("code").replace_strict(_map_to_shared_ancestors(taxonomy, other), return_dtype=pl.String),
        # An entry of another classification's index is not official here, and must not override the model.
        pl.col("kind").replace("index", "other"),
    )
    return taxonomy.build(
        name=f"{taxonomy.name}+{other.name}",
        release=f"{taxonomy.release}+{other.release}",
        language=other.language if taxonomy.language == "en" else taxonomy.language,
        levels=taxonomy.levels,
        default_level=taxonomy.default_level,
        nodes=taxonomy.nodes,
        terms=pl.concat([taxonomy.terms, added_terms.drop_nulls("code")], how="diagonal"),
        relations=taxonomy.relations,
        skills=taxonomy.skills,
    )


def add_installed_languages[T: TaxonomyTree](taxonomy: T) -> T:
    """Return ESCO with the titles of every other installed ESCO language appended to its terms.

    Nodes are matched by URI, since codes change between releases. Official titles, including those of the
    ISCO groups, get the kind `common`, and all others `other`. A text is added to a code at most once.

    Args:
        taxonomy: A taxonomy. It is returned unchanged unless it is named `esco` or `esco:LANGUAGE`.

    Returns:
        A taxonomy that differs from `taxonomy` only in `terms`.

    Raises:
        MetierError: The file of an installed language is damaged.
    """
    if not _ESCO_NAME.fullmatch(taxonomy.name):
        return taxonomy
    names = [name for name in list_installed_names() if _ESCO_NAME.fullmatch(name) and name != taxonomy.name]
    if not names:
        return taxonomy
    codes_by_uri = taxonomy.nodes.select("uri", "code")
    titles = pl.concat(_read_matched_titles(name, codes_by_uri) for name in names)
    is_official = pl.col("kind") == "common"
    added_terms = (
        pl.concat(
            [titles.filter(is_official), titles.filter(~is_official).with_columns(kind=pl.lit("other"))]
        )
        .unique(["code", "text"], keep="first", maintain_order=True)
        .join(taxonomy.terms, on=["code", "text"], how="anti", maintain_order="left")
    )
    return replace(taxonomy, terms=pl.concat([taxonomy.terms, added_terms], how="diagonal"))


def _read_matched_titles(name: str, codes_by_uri: pl.DataFrame) -> pl.DataFrame:
    """Return the `code`, `kind` and `text` of the titles of installed ESCO `name`, recoded by URI."""
    nodes, terms = read_installed_titles(name)
    # The reader lists an occupation's official title among the terms, but not a group's.
    group_titles = nodes.filter(
        pl.col("level") != OCCUPATION_LEVEL, pl.col("title") != UNTITLED_GROUP_PREFIX + pl.col("code")
    ).select("code", kind=pl.lit("common"), text="title")
    code_map = nodes.join(codes_by_uri, on="uri", suffix="_matched").select("code", "code_matched")
    return (
        pl.concat([terms.select("code", "kind", "text"), group_titles])
        .join(code_map, on="code", maintain_order="left")
        .select(code="code_matched", kind="kind", text="text")
    )


def _map_to_shared_ancestors(taxonomy: TaxonomyTree, other: TaxonomyTree) -> dict[str, str | None]:
    """Map each code of `other` to itself or its nearest ancestor in `taxonomy`, or else to None."""
    parents = dict(other.nodes.select("code", "parent").iter_rows())
    shared_codes = {}
    for code in parents:
        ancestor = code
        while ancestor is not None and ancestor not in taxonomy:
            ancestor = parents[ancestor]
        shared_codes[code] = ancestor
    return shared_codes


def _check_shared_codes(taxonomy: TaxonomyTree, other: TaxonomyTree) -> None:
    is_shared = other.nodes["code"].is_in(taxonomy.nodes["code"].implode()).to_numpy()
    comparable_count = (other.depths <= other.depths[is_shared].max(initial=0)).sum()
    if is_shared.sum() < _MIN_SHARED_CODE_FRACTION * min(comparable_count, taxonomy.nodes.height):
        raise MetierError(
            f"{taxonomy.name} cannot take the titles of {other.name}: they are not built on the same codes."
        )
