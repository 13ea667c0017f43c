"""The tables of a taxonomy, with their validation, lookups and archive format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from io import BytesIO
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from metier.errors import MetierError, format_items

NODE_SCHEMA = pl.Schema(
    {
        "code": pl.String(),
        "title": pl.String(),
        "parent": pl.String(),
        "level": pl.String(),
        "description": pl.String(),
        "uri": pl.String(),
        "employment": pl.Float64(),
        "median_wage": pl.Float64(),
    }
)
TERM_SCHEMA = pl.Schema(
    {"code": pl.String(), "kind": pl.String(), "text": pl.String(), "industry": pl.String()}
)
RELATION_SCHEMA = pl.Schema(
    {
        "source": pl.String(),
        "relation": pl.String(),
        "target": pl.String(),
        "label": pl.String(),
        "importance": pl.Float64(),
        "level": pl.Float64(),
    }
)
SKILL_SCHEMA = pl.Schema(
    {
        "uri": pl.String(),
        "title": pl.String(),
        "labels": pl.String(),
        "description": pl.String(),
        "reuse_level": pl.String(),
    }
)

# common: a preferred or frequent title. other: any other title. index: an entry of an official coding
# index, which may apply only in one industry. answer: a survey answer. keyword: a skill or task.
TERM_KINDS = ("common", "other", "index", "answer", "keyword")

# The first level of a user's job families, when they are attached to another taxonomy.
FAMILY_LEVEL = "family"

NODES_MEMBER = "nodes.parquet"
TERMS_MEMBER = "terms.parquet"
RELATIONS_MEMBER = "relations.parquet"
# Present only if there are skills.
SKILLS_MEMBER = "skills.parquet"


class Node(NamedTuple):
    """One row of a taxonomy's `nodes`."""

    code: str
    title: str
    parent: str | None
    level: str
    description: str | None
    uri: str | None
    employment: float | None
    median_wage: float | None


@dataclass(frozen=True, eq=False, repr=False)
class TaxonomyTree:
    """The data of a `Taxonomy`, without the methods that depend on the readers.

    Attributes:
        name: The name in messages and outputs.
        release: The publisher's version, or a hash of the contents.
        language: ISO 639-1 code, or None if unknown.
        levels: The level names, from the top down.
        default_level: The level that is used if the caller names none.
        nodes: One row per code, sorted by code, with `NODE_SCHEMA`.
        terms: One row per title or keyword, with `TERM_SCHEMA`.
        relations: One row per typed link, with `RELATION_SCHEMA`.
        skills: One row per skill of ESCO, with `SKILL_SCHEMA`. Its other `labels` are one to a line.
    """

    name: str
    release: str
    language: str | None
    levels: tuple[str, ...]
    default_level: str
    nodes: pl.DataFrame
    terms: pl.DataFrame
    relations: pl.DataFrame
    skills: pl.DataFrame = field(default_factory=SKILL_SCHEMA.to_frame)

    @classmethod
    def build(
        cls,
        *,
        name: str,
        release: str,
        language: str | None,
        levels: Sequence[str],
        nodes: pl.DataFrame,
        terms: pl.DataFrame | None = None,
        relations: pl.DataFrame | None = None,
        skills: pl.DataFrame | None = None,
        default_level: str | None = None,
    ) -> Self:
        """Return a validated taxonomy from tables that may omit optional columns.

        The parameters are the class's attributes. `default_level` defaults to the last level.

        Raises:
            MetierError: A code is duplicated, is in a cycle, or lacks a title, its parent or a valid level.
        """
        nodes = _apply_schema(nodes, NODE_SCHEMA).sort("code")
        terms = _apply_schema(terms, TERM_SCHEMA).filter(pl.col("text") != "").unique(maintain_order=True)
        _validate_tables(name, levels, nodes, terms)
        return cls(
            name=name,
            release=release,
            language=language,
            levels=tuple(levels),
            default_level=default_level or levels[-1],
            nodes=nodes,
            terms=terms,
            relations=_apply_schema(relations, RELATION_SCHEMA),
            skills=_apply_schema(skills, SKILL_SCHEMA),
        )

    @classmethod
    def from_tree(cls, tree: TaxonomyTree) -> Self:
        """Return an instance of this class that shares the tables of `tree`."""
        return cls(
            name=tree.name,
            release=tree.release,
            language=tree.language,
            levels=tree.levels,
            default_level=tree.default_level,
            nodes=tree.nodes,
            terms=tree.terms,
            relations=tree.relations,
            skills=tree.skills,
        )

    @classmethod
    def from_archive(cls, header: Mapping[str, Any], members: Mapping[str, bytes]) -> Self:
        """Return the taxonomy that `to_archive` gave this `header` and these `members` for."""
        return cls(
            name=header["name"],
            release=header["release"],
            language=header["language"],
            levels=tuple(header["levels"]),
            default_level=header["default_level"],
            nodes=pl.read_parquet(members[NODES_MEMBER]),
            terms=pl.read_parquet(members[TERMS_MEMBER]),
            relations=pl.read_parquet(members[RELATIONS_MEMBER]),
            skills=pl.read_parquet(members[SKILLS_MEMBER])
            if SKILLS_MEMBER in members
            else SKILL_SCHEMA.to_frame(),
        )

    def to_archive(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the JSON header and the Parquet members that store this taxonomy in an archive."""
        header = {
            "name": self.name,
            "release": self.release,
            "language": self.language,
            "levels": self.levels,
            "default_level": self.default_level,
        }
        members = {
            NODES_MEMBER: to_parquet_bytes(self.nodes),
            TERMS_MEMBER: to_parquet_bytes(self.terms),
            RELATIONS_MEMBER: to_parquet_bytes(self.relations),
        }
        if not self.skills.is_empty():
            members[SKILLS_MEMBER] = to_parquet_bytes(self.skills)
        return header, members

    def __repr__(self) -> str:
        return f"<Taxonomy {self.name} {self.release}: {len(self.occupations):,} occupations>"

    def __contains__(self, code: object) -> bool:
        return code in self.node_indices

    def __getitem__(self, code: str) -> Node:
        return Node(*self.nodes.row(self.get_node_index(code)))

    def get_node_index(self, code: str) -> int:
        """Return the row index of `code` in `nodes`, or raise `MetierError` if it is unknown."""
        if code not in self.node_indices:
            raise MetierError(f'{self.name} has no code "{code}".')
        return self.node_indices[code]

    def get_level_index(self, level: str | int | None) -> int:
        """Return the index in `levels` of a level name, a level number (1 is the top) or None (default)."""
        level_name = str(self.default_level if level is None else level).strip().lower()
        if level_name in self.levels:
            return self.levels.index(level_name)
        if level_name.isdecimal() and 1 <= int(level_name) <= len(self.levels):
            return int(level_name) - 1
        raise MetierError(
            f'{self.name} has no level "{level}". Its levels, from 1 at the top, are: '
            f"{', '.join(self.levels)}."
        )

    def path(self, code: str) -> list[Node]:
        """Return the nodes from the top of the tree down to `code`."""
        node = self[code]
        ancestors = self.path(node.parent) if node.parent else []
        return [*ancestors, node]

    def children(self, code: str | None = None) -> list[Node]:
        """Return the nodes directly under `code`, or the top-level nodes if it is None."""
        return [Node(*row) for row in self.nodes.filter(pl.col("parent").eq_missing(code)).iter_rows()]

    def search(self, words: str) -> pl.DataFrame:
        """Find the nodes with a title that contains all of `words`, ignoring case and accents.

        Returns:
            The `code`, `title` and shortest matching title (`match`) of each node, shortest match first.
        """
        query_words = _fold_case_and_accents(pl.Series([words]))[0].split()
        if not query_words:
            raise MetierError("Give a word to search for.")
        official_titles = self.nodes.select("code", text="title")
        other_titles = self.terms.filter(~pl.col("kind").is_in(["keyword", "answer"])).select("code", "text")
        titles = pl.concat([official_titles, other_titles])
        return (
            titles.with_columns(folded=_fold_case_and_accents(titles["text"]))
            .filter(pl.col("folded").str.contains(word, literal=True) for word in query_words)
            .sort(pl.col("text").str.len_chars(), maintain_order=True)
            .unique("code", keep="first", maintain_order=True)
            .join(self.nodes, on="code", maintain_order="left")
            .select("code", "title", match="text")
        )

    @cached_property
    def node_indices(self) -> Mapping[str, int]:
        """The row index in `nodes` of each code."""
        return {code: index for index, code in enumerate(self.nodes["code"].to_list())}

    @cached_property
    def parents(self) -> np.ndarray:
        """The node index of each node's parent, or -1. Shape (node_count,)."""
        parent_codes = self.nodes["parent"].to_list()
        return np.array([self.node_indices.get(code, -1) for code in parent_codes], np.int32)

    @cached_property
    def depths(self) -> np.ndarray:
        """The index in `levels` of each node's level. Shape (node_count,)."""
        return np.array([self.levels.index(level) for level in self.nodes["level"].to_list()], np.int32)

    @cached_property
    def occupations(self) -> np.ndarray:
        """The indices of the nodes that a text can be coded to, in the order of a scorer's columns.

        They are the leaves and all nodes of the last level, since ESCO nests occupations in occupations.
        The level above job families also counts, for the jobs that are in no family.
        """
        is_leaf = ~np.isin(np.arange(self.nodes.height), self.parents)
        is_occupation = is_leaf | (self.depths == len(self.levels) - 1)
        if FAMILY_LEVEL in self.levels:
            is_occupation |= self.depths == self.levels.index(FAMILY_LEVEL) - 1
        return np.flatnonzero(is_occupation).astype(np.int32)

    @cached_property
    def ancestors(self) -> np.ndarray:
        """The node index of each node's ancestor at each level. Shape (level_count, node_count).

        A node at or above a level is its own ancestor there.
        """
        ancestors = np.tile(np.arange(self.nodes.height, dtype=np.int32), (len(self.levels), 1))
        for depth, indices in enumerate(ancestors):
            while (is_too_deep := (self.depths[indices] > depth) & (self.parents[indices] >= 0)).any():
                indices[is_too_deep] = self.parents[indices[is_too_deep]]
        return ancestors


def to_parquet_bytes(table: pl.DataFrame) -> bytes:
    """Return the contents of a Parquet file of `table`."""
    buffer = BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def find_cyclic_codes(parents: Mapping[str, str | None]) -> list[str]:
    """Return the codes that are their own ancestors, given the parent of each code."""
    first_visitors: dict[str, str] = {}
    cyclic_codes = []
    for start in parents:
        code: str | None = start
        path = []
        while code is not None and code not in first_visitors:
            first_visitors[code] = start
            path.append(code)
            code = parents.get(code)
        if code is not None and path and first_visitors[code] == start:
            cyclic_codes += path[path.index(code) :]
    return cyclic_codes


def _fold_case_and_accents(texts: pl.Series) -> pl.Series:
    return texts.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.to_lowercase()


def _apply_schema(table: pl.DataFrame | None, schema: pl.Schema) -> pl.DataFrame:
    """Select and cast the columns of `schema`, filling missing ones with null."""
    if table is None:
        return pl.DataFrame(schema=schema)
    return table.select(
        (pl.col(name) if name in table.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in schema.items()
    )


def _validate_tables(name: str, levels: Sequence[str], nodes: pl.DataFrame, terms: pl.DataFrame) -> None:
    if nodes.is_empty():
        raise MetierError(f"{name} has no codes.")
    codes = nodes["code"].implode()
    parents = dict(zip(nodes["code"], nodes["parent"], strict=True))
    codes_by_problem = {
        "are listed twice": nodes.filter(pl.col("code").is_duplicated())["code"].to_list(),
        "have no title": nodes.filter(pl.col("title").is_null())["code"].to_list(),
        "have a parent that is not listed": nodes.filter(~pl.col("parent").is_in(codes))["code"].to_list(),
        "have an unknown level": nodes.filter(~pl.col("level").is_in(levels))["code"].to_list(),
        "have titles but are not listed": terms.filter(~pl.col("code").is_in(codes))["code"].to_list(),
        "are their own ancestors": find_cyclic_codes(parents),
    }
    for problem, invalid_codes in codes_by_problem.items():
        if invalid_codes:
            raise MetierError(
                f"In {name}, these codes {problem}: {format_items(sorted(set(invalid_codes)))}."
            )
