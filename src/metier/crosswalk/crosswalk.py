"""The public type for converting codes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from metier.crosswalk.code_system import CodeSystem
from metier.crosswalk.converter import ConversionOptions, Converter
from metier.crosswalk.link_table import LINK_SCHEMA, SIDES, LinkTable, orient_chain, validate_chain
from metier.crosswalk.reader import read_link_table
from metier.crosswalk.titles import MIN_CONFIDENCE
from metier.crosswalk.weights import Weights
from metier.errors import MetierError, format_items
from metier.tables import append_columns, get_column_names, to_native, to_polars
from metier.taxonomy.taxonomy import Taxonomy


@dataclass(frozen=True, eq=False, repr=False)
class Crosswalk:
    """Links from the codes of one taxonomy to those of another.

    Attributes:
        tables: The chain of link tables, from source to target.
        level: The index of the target level that results are rolled up to, or None.
        is_direction_explicit: Whether the user chose the direction.
    """

    tables: tuple[LinkTable, ...]
    level: int | None = None
    is_direction_explicit: bool = False

    @classmethod
    def load(
        cls,
        *sources: Any,
        reverse: bool | None = None,
        taxonomy: str | Path | Taxonomy | None = None,
        source_taxonomy: str | Path | Taxonomy | None = None,
        level: str | int | None = None,
        columns: Sequence[tuple[str, str]] = (),
        relations: Collection[str] = (),
        top: int | None = None,
        sheets: str | int | Sequence[str | int | None] = (),
    ) -> Crosswalk:
        """Read a crosswalk, or a chain of them.

        Args:
            sources: Files or tables. With none, codes are rolled up within `taxonomy`.
            reverse: Whether the first source maps its right column to its left. None is like False,
                but makes a column that mostly has codes of the target side an error.
            taxonomy: The taxonomy converted to.
            source_taxonomy: The taxonomy converted from.
            level: The target level to roll up to: a name, or a number from 1 at the top.
            columns: The two code columns of each source, where they cannot be detected.
            relations: If given, only links with these relations are kept.
            top: If given, only links up to this rank are kept.
            sheets: The sheet of each source, by name or by number from 1. None detects it.

        Raises:
            MetierError: A source is invalid, or does not match its neighbour or a taxonomy.
        """
        if not sources:
            if taxonomy is None:
                raise MetierError("Give a crosswalk, or `taxonomy` and `level` to roll codes up.")
            identity = _build_identity_table(Taxonomy.load(taxonomy), level)
            return cls((identity,), is_direction_explicit=True).roll_up(level)
        sheets = [sheets] if isinstance(sheets, str | int) else sheets
        for values, noun in ((columns, "pair of code columns"), (sheets, "sheet")):
            if len(values) > len(sources):
                raise MetierError(
                    f"Give at most one {noun} for each crosswalk, got {len(values)} for {len(sources)}."
                )
        tables = [
            read_link_table(source, column_pair, top, sheet)
            for source, column_pair, sheet in zip_longest(sources, columns, sheets)
        ]
        tables = orient_chain(tables, reverse=bool(reverse))
        if relations:
            tables = _filter_relations(tables, [relations] if isinstance(relations, str) else relations)
        if taxonomy is not None:
            tables[-1] = tables[-1].with_target_taxonomy(Taxonomy.load(taxonomy), "taxonomy")
        if source_taxonomy is not None:
            reversed_table = (
                tables[0].reverse().with_target_taxonomy(Taxonomy.load(source_taxonomy), "source_taxonomy")
            )
            tables[0] = reversed_table.reverse()
        return cls(tuple(tables), is_direction_explicit=reverse is not None).roll_up(level)

    def __repr__(self) -> str:
        table = self.link_table
        return f"<Crosswalk {table.source.name} to {table.target.name}: {self.links.height:,} links>"

    @cached_property
    def link_table(self) -> LinkTable:
        """The composition of `tables`."""
        return reduce(LinkTable.chain, self.tables)

    @property
    def links(self) -> pl.DataFrame:
        """A row for each link, before any rolling up."""
        table = self.link_table
        return table.links.drop_nulls(SIDES).select(
            source_code="source",
            source_title=table.source.get_titles("source"),
            target_code="target",
            target_title=table.target.get_titles("target"),
            relation="relation",
            weight="weight",
            confidence="confidence",
        )

    def reverse(self) -> Crosswalk:
        """Return the crosswalk in the other direction, with no rolling up."""
        tables = tuple(table.reverse() for table in reversed(self.tables))
        return Crosswalk(tables, is_direction_explicit=True)

    def chain(self, other: Crosswalk) -> Crosswalk:
        """Return this crosswalk followed by `other`, whose source must be this one's target."""
        if self.level is not None:
            raise MetierError("Chain the crosswalks first, and roll up the result.")
        validate_chain(self.tables[-1].target, other.tables[0])
        return replace(self, tables=self.tables + other.tables, level=other.level)

    def roll_up(self, level: str | int | None) -> Crosswalk:
        """Return a crosswalk to the target's groups at `level`: a name, or a number from 1 at the top."""
        if level is None:
            return replace(self, level=None)
        target = self.tables[-1].target
        if len(target.tree.levels) == 1:
            raise MetierError(
                f"The codes of {target.name} do not show its levels. Set `taxonomy` to its taxonomy."
            )
        return replace(self, level=target.tree.get_level_index(level))

    def convert(
        self,
        table: Any,
        column: str | None = None,
        *,
        title: str | None = None,
        expand: bool = False,
        weights: Weights = None,
        count: str | Sequence[str] = (),
        min_confidence: float = MIN_CONFIDENCE,
        decimal: str | None = None,
        skill_level: bool = False,
        scores: Any = None,
    ) -> Any:
        """Add the `converted_*` columns to a table.

        Args:
            table: A pandas, Polars or Arrow table, a code, or a list of codes.
            column: The code column, or None to detect it.
            title: A column of job titles. A title chooses among its code's targets, refines a target that
                is too coarse, and contradicts an unconfirmed link to another occupation.
            expand: Whether a code that remains ambiguous gets a weighted row for each target.
            weights: "equal", "employment", "crosswalk", or the size of each target as a file or a mapping.
                Implies `expand`.
            count: Columns to multiply by the weights, so that their totals are kept. Implies `expand`.
            min_confidence: The confidence that a title needs to choose a target. A link below it gets the
                status "review".
            decimal: The decimal mark of counts, sizes and scores, or None to infer it.
            skill_level: Whether to add the skill level of an ISCO-08 or ESCO target.
            scores: A file or table of target codes and numeric columns, or a mapping from code to score.
                A code without a score gets that of its nearest scored group.

        Returns:
            A table of the same type, or a Polars frame for a code or a list.

        Raises:
            MetierError: An option or a count is invalid, or the codes belong to the target side.
        """
        if isinstance(table, str | list | tuple | pl.Series):
            codes = [table] if isinstance(table, str) else table
            table = pl.DataFrame({"code": pl.Series(codes, strict=False)})
            column = None
        options = ConversionOptions(
            column=column,
            title=title,
            expand=expand,
            weights=weights,
            count=[count] if isinstance(count, str) else count,
            min_confidence=min_confidence,
            decimal=decimal,
            skill_level=skill_level,
            scores=scores,
        )
        if isinstance(table, pl.LazyFrame):
            return self._convert_table(table.collect(), options).lazy()
        return self._convert_table(table, options)

    def _convert_table(self, table: Any, options: ConversionOptions) -> Any:
        frame = to_polars(table, options.find_columns(get_column_names(table), "The table").names)
        converted = Converter(self, options, lambda: [frame], frame.columns).convert_batch(frame)
        if options.is_expanding:
            import narwhals as nw

            expanded = nw.from_native(table, eager_only=True)[converted.row_indices.to_numpy()]
            if converted.counts.width:
                counts = nw.from_native(to_native(table, converted.counts), eager_only=True)
                expanded = expanded.with_columns(counts.iter_columns())
            table = expanded.to_native()
        return append_columns(table, converted.outputs)


def _build_identity_table(taxonomy: Taxonomy, level: str | int | None) -> LinkTable:
    """Link each code to itself. Groups above `level` are omitted, so they convert to their descendants."""
    min_depth = 0 if level is None else taxonomy.get_level_index(level)
    is_included = taxonomy.depths >= min_depth
    is_included[taxonomy.occupations] = True
    nodes = taxonomy.nodes.filter(is_included)
    side = CodeSystem(taxonomy.name, dict(nodes.select("code", "title").iter_rows()), user_taxonomy=taxonomy)
    links = pl.concat(
        [pl.DataFrame(schema=LINK_SCHEMA), nodes.select(source="code", target="code")], how="diagonal"
    )
    return LinkTable(links, side, side)


def _filter_relations(tables: Sequence[LinkTable], relations: Collection[str]) -> list[LinkTable]:
    """Keep the links with one of `relations`. A table without relations is kept whole."""
    requested = [relation.strip().lower().removesuffix("match") for relation in relations]
    available = sorted({relation for table in tables for relation in table.links["relation"].drop_nulls()})
    if missing := [relation for relation in requested if relation not in available]:
        raise MetierError(
            f'The crosswalk has no link with the relation "{missing[0]}". '
            f"Its relations are: {format_items(available) or 'none'}."
        )
    is_included = pl.col("relation").is_in(requested) | pl.col("relation").is_null().all()
    return [replace(table, links=table.links.filter(is_included)) for table in tables]
