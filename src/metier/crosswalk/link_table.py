"""The links between two code systems, and their reversal and chaining."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from metier.crosswalk.code_system import SOC_CODE_LENGTH, CodeSystem
from metier.errors import MetierError, format_items
from metier.taxonomy.code_resolver import CodeResolver
from metier.taxonomy.taxonomy import Taxonomy

# A code with no counterpart is linked to null. `relation` describes the target, as in SKOS.
# `needs_review` marks a proposal of `metier align` that has no verdict and whose status is not "sure".
LINK_SCHEMA = pl.Schema(
    {
        "source": pl.String(),
        "target": pl.String(),
        "relation": pl.String(),
        "weight": pl.Float64(),
        "confidence": pl.Float64(),
        "needs_review": pl.Boolean(),
    }
)
SIDES = ("source", "target")
INVERSE_RELATIONS = {"broad": "narrow", "narrow": "broad"}
# Weights count as normalised if each code's total is within this relative distance of 1, or of 100.
_WEIGHT_SUM_TOLERANCE = 0.02
# A taxonomy must contain this fraction of a side's codes.
_MIN_TAXONOMY_COVERAGE = 0.5
# Below this fraction, it must also match that side at least as well as the other side.
_FULL_TAXONOMY_COVERAGE = 0.98
# A table of a chain is reversed only if that raises `_compute_overlap` by more than this.
_REVERSAL_MARGIN = 0.03
# Unrelated lists of over this many codes overlap by chance, so they need a higher overlap to be chained.
_LARGE_CODE_COUNT = 100
_MIN_LARGE_OVERLAP = 0.9


def normalize_weights(weight: pl.Expr, group_column: str) -> pl.Expr:
    """Scale `weight` to sum to 1 per `group_column`. A group with a null, or only zeros, is uniform."""
    total = weight.sum().over(group_column)
    is_valid = (total > 0) & weight.is_not_null().all().over(group_column)
    return pl.when(is_valid).then(weight / total).otherwise(1 / pl.len().over(group_column))


def merge_links(links: pl.DataFrame, *key_columns: str) -> pl.DataFrame:
    """Merge `links` with equal `key_columns`. Weights add up; differing relations give "related"."""
    return links.group_by(*key_columns, maintain_order=True).agg(
        relation=pl.when(pl.col("relation").n_unique() == 1)
        .then(pl.col("relation").first())
        .when(pl.col("relation").is_not_null().all())
        .then(pl.lit("related")),
        weight=pl.when(pl.col("weight").is_not_null().all()).then(pl.col("weight").sum()),
        confidence=pl.col("confidence").max(),
        needs_review=pl.col("needs_review").fill_null(False).all(),
    )


@dataclass(frozen=True, eq=False)
class LinkTable:
    """Directed links between two code systems.

    Attributes:
        links: A row per link, with `LINK_SCHEMA`.
        source: The side converted from.
        target: The side converted to.
        notes: Sentences on how the file was read, such as its sheet and header row.
    """

    links: pl.DataFrame
    source: CodeSystem
    target: CodeSystem
    notes: tuple[str, ...] = ()

    @cached_property
    def has_weights(self) -> bool:
        """Whether the weights apply in this direction, which those normalised only per target do not."""
        if not self.links["weight"].count():
            return False
        return self._is_normalized("source") or not self._is_normalized("target")

    def reverse(self) -> LinkTable:
        """Return the table with source and target swapped."""
        links = self.links.with_columns(
            pl.col("relation").replace(INVERSE_RELATIONS), source=pl.col("target"), target=pl.col("source")
        )
        return replace(self, links=links, source=self.target, target=self.source)

    def find_links(self, codes: Iterable[str]) -> pl.DataFrame:
        """Return the links from `codes`, which are any nodes of the source's tree.

        Returns:
            Rows with `LINK_SCHEMA`. The weights of each code sum to 1.
        """
        rows = [
            (code, listed_code, relation)
            for code in codes
            for listed_code, relation in self.source.find_covering_codes(code) or [(None, "exact")]
        ]
        schema = dict.fromkeys(("source", "target", "relation"), pl.String)
        covering_links = pl.DataFrame(rows, schema, orient="row").with_columns(
            weight=1 / pl.len().over("source"), confidence=pl.lit(None, pl.Float64), needs_review=False
        )
        links = self.links.drop_nulls("source")
        if not self.has_weights:
            links = links.with_columns(weight=pl.lit(None, pl.Float64))
        links = links.with_columns(weight=normalize_weights(pl.col("weight"), "source"))
        return _join_links(covering_links, links)

    def chain(self, other: LinkTable) -> LinkTable:
        """Return the composition with `other`. Weight that `other` has no link for is linked to null."""
        resolutions = other.source.resolve_codes(list(self.target.titles))
        middle_codes = {value: result.code for value, result in resolutions.items() if result.code}
        first_links = self.find_links(self.source.titles).with_columns(
            pl.col("target").replace_strict(middle_codes, default=None, return_dtype=pl.String)
        )
        links = _join_links(first_links, other.find_links(set(middle_codes.values())))
        if not (self.has_weights or other.has_weights):
            links = links.with_columns(weight=pl.lit(None, pl.Float64))
        return LinkTable(links, self.source, other.target)

    def with_target_taxonomy(self, taxonomy: Taxonomy, parameter_name: str) -> LinkTable:
        """Replace the target codes, which may be URIs or outdated, with those of `taxonomy`.

        Raises:
            MetierError: `taxonomy` does not match the target side. The message names `parameter_name`.
        """
        new_codes = _map_codes(self.target, taxonomy)
        target_coverage = len(new_codes) / len(self.target.titles)
        source_coverage = len(_map_codes(self.source, taxonomy)) / len(self.source.titles)
        matches_source = target_coverage < _FULL_TAXONOMY_COVERAGE and source_coverage > target_coverage
        if target_coverage < _MIN_TAXONOMY_COVERAGE or matches_source:
            missing_codes = format_items((code for code in self.target.titles if code not in new_codes), 3)
            raise MetierError(
                f"`{parameter_name}` {taxonomy.name} does not match the crosswalk's side {self.target.name}: "
                f"it lacks {missing_codes}. `source_taxonomy` is the taxonomy converted from, and `taxonomy` "
                "the one converted to."
            )
        titles = {new_codes.get(code, code): title for code, title in self.target.titles.items()}
        aliases = {alias: new_codes.get(code, code) for alias, code in self.target.aliases.items()}
        links = merge_links(self.links.with_columns(pl.col("target").replace(new_codes)), *SIDES)
        return replace(self, links=links, target=CodeSystem(self.target.name, titles, aliases, taxonomy))

    def _is_normalized(self, side: str) -> bool:
        totals = self.links.drop_nulls([side, "weight"]).group_by(side).agg(pl.col("weight").sum())["weight"]
        return any(((totals / scale - 1).abs() < _WEIGHT_SUM_TOLERANCE).all() for scale in (1, 100))


def orient_chain(tables: Sequence[LinkTable], *, reverse: bool) -> list[LinkTable]:
    """Orient `tables` so that each one's target is the next one's source.

    Args:
        tables: The link tables, in chain order from either end.
        reverse: Whether to reverse `tables[0]`. It ends the chain if its source matches `tables[1]`.

    Raises:
        MetierError: Two consecutive tables share no taxonomy.
    """
    first = tables[0].reverse() if reverse else tables[0]
    if len(tables) == 1:
        return [first]
    source_overlap, target_overlap = (
        max(_compute_overlap(side, tables[1].source), _compute_overlap(side, tables[1].target))
        for side in (first.source, first.target)
    )
    is_backwards = source_overlap > target_overlap + _REVERSAL_MARGIN
    chain = [first.reverse() if is_backwards else first]
    for table in tables[1:]:
        chain.append(_orient_table(chain[-1].target, table))
    return [table.reverse() for table in reversed(chain)] if is_backwards else chain


def validate_chain(previous: CodeSystem, table: LinkTable) -> None:
    """Raise `MetierError` unless the source of `table` is the same taxonomy as the target `previous`."""
    source = table.source
    is_large = min(len(previous.titles), len(source.titles)) > _LARGE_CODE_COUNT
    if _compute_overlap(previous, source) <= (_MIN_LARGE_OVERLAP if is_large else 0):
        raise MetierError(
            f"The crosswalks do not meet: one ends at {previous.name}, and the next links {source.name} to "
            f"{table.target.name}. Give them in order, each sharing a taxonomy with the previous one."
        )
    is_release_different = (previous.official_taxonomy is None) != (source.official_taxonomy is None)
    if previous.is_soc and source.is_soc and is_release_different:
        older, newer = (previous, source) if source.official_taxonomy else (source, previous)
        if any(code[:SOC_CODE_LENGTH] not in newer.tree for code in older.titles):
            raise MetierError(
                f"The crosswalks meet at different releases of SOC: {previous.name} and {source.name}. "
                "Insert the crosswalk between those releases into the chain."
            )


def _orient_table(previous: CodeSystem, table: LinkTable) -> LinkTable:
    """Return `table`, reversed if necessary so that its source matches `previous`."""
    if _compute_overlap(previous, table.target) > _compute_overlap(previous, table.source) + _REVERSAL_MARGIN:
        table = table.reverse()
    validate_chain(previous, table)
    return table


def _compute_overlap(first: CodeSystem, second: CodeSystem) -> float:
    """Return, from 0 to 2, the fraction of the smaller side that resolves plus the fraction that is equal."""
    resolutions = second.resolve_codes(list(first.titles)).values()
    covered_codes = [
        result.code for result in resolutions if result.code and second.find_covering_codes(result.code)
    ]
    identical_codes = first.titles.keys() & second.titles.keys()
    code_count = min(len(first.titles), len(second.titles))
    return (min(len(covered_codes), code_count) + len(identical_codes)) / code_count


def _join_links(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    """Return the links from the sources of `first` to the targets of `second`."""
    first_relation, second_relation = pl.col("relation"), pl.col("relation_next")
    relation = (
        pl.when(first_relation.is_null() | second_relation.is_null())
        .then(None)
        .when((first_relation == "exact") | (first_relation == second_relation))
        .then(second_relation)
        .when(second_relation == "exact")
        .then(first_relation)
        .otherwise(pl.lit("related"))
    )
    joined = first.join(
        second, left_on="target", right_on="source", how="left", suffix="_next", maintain_order="left_right"
    )
    links = joined.select(
        "source",
        target="target_next",
        relation=relation,
        weight=pl.col("weight") * pl.col("weight_next").fill_null(1),
        confidence=pl.coalesce(
            pl.col("confidence") * pl.col("confidence_next"), "confidence", "confidence_next"
        ),
        needs_review=pl.col("needs_review") | pl.col("needs_review_next"),
    )
    return merge_links(links, *SIDES)


def _map_codes(side: CodeSystem, taxonomy: Taxonomy) -> Mapping[str, str]:
    """Return the code in `taxonomy` for each code of `side` that has one."""
    resolutions = CodeResolver.from_taxonomy(taxonomy).resolve_column([*side.titles, *side.aliases])
    codes = {
        side.aliases.get(value, value): result.code for value, result in resolutions.items() if result.code
    }
    # ESCO renumbers occupations between releases, so a unique title takes precedence over a dotted code.
    nodes = taxonomy.nodes.filter(pl.col("uri").is_not_null(), pl.col("code").str.contains(r"^\d{4}\."))
    title_counts = Counter(nodes["title"])
    codes_by_title = {
        title: code for code, title in nodes["code", "title"].rows() if title_counts[title] == 1
    }
    for code, title in side.titles.items():
        if code[4:5] == "." and title in codes_by_title:
            codes[code] = codes_by_title[title]
    return codes
