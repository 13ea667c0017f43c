"""A taxonomy's relations as a knowledge graph."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from metier.careers.config import DEFAULT_MIN_RATING
from metier.errors import MetierError
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy

MAX_OCCUPATIONS = 6000
KEYWORD = "keyword"
ACTIVITY = "activity"
IS_RELATED = pl.col("relation") == Relation.RELATED_OCCUPATION.value
RATING = pl.col("importance") * pl.col("level") / 25
# The rating at importance 5 and level 7.
_MAX_RATING = 1.4
# The graph of the `article` preset omits these. The ranker and the reasons for a move use them.
_EXCLUDED_RELATIONS = [
    Relation.TRANSFERABLE_SKILL.value,
    Relation.WORK_ACTIVITY.value,
    Relation.SOFTWARE.value,
]


@dataclass(frozen=True, eq=False)
class Graph:
    """The occupations of a taxonomy and their triples.

    Attributes:
        codes: The occupations, in the order of the rows and columns of every matrix in this package.
        triples: The `source`, `relation`, `target` and the target's `label` of each edge.
    """

    codes: list[str]
    triples: pl.DataFrame

    @classmethod
    def from_taxonomy(cls, taxonomy: Taxonomy, min_rating: float = DEFAULT_MIN_RATING) -> Graph:
        """Build the graph. A rated element is linked if importance x level / 25 reaches `min_rating`."""
        if not 0 <= min_rating <= _MAX_RATING:
            raise MetierError(
                f"`min_rating` (importance x level / 25) must be from 0 to {_MAX_RATING}, got {min_rating}."
            )
        occupations = taxonomy.nodes[taxonomy.occupations]
        relations = collect_relations(taxonomy)
        if relations.select(IS_RELATED.any()).item():
            # O*NET has no data on its residual and military codes.
            occupations = occupations.filter(pl.col("code").is_in(relations["source"].unique().implode()))
        if not 2 <= occupations.height <= MAX_OCCUPATIONS:
            raise MetierError(
                f"Career moves need from 2 to {MAX_OCCUPATIONS:,} occupations, "
                f"and {taxonomy.name} has {occupations.height:,}."
            )
        codes = occupations["code"]
        source, target = pl.col("source"), pl.col("target")
        triples = relations.filter(
            ~pl.col("relation").is_in(_EXCLUDED_RELATIONS),
            RATING.ge(min_rating).fill_null(True),
            source.is_in(codes.implode()) | (pl.col("relation") == Relation.TASK_ACTIVITY.value),
            ~IS_RELATED | (target.is_in(codes.implode()) & (source != target)),
        )
        title = target.replace_strict(codes, occupations["title"], default=None)
        triples = triples.select("source", "relation", "target", label=pl.coalesce("label", title))
        return cls(codes.to_list(), triples.unique(["source", "relation", "target"], maintain_order=True))

    def get_indices(self, codes: pl.Series) -> np.ndarray:
        """Return the matrix index of each of `codes`."""
        return codes.replace_strict(self.codes, range(len(self.codes)), return_dtype=pl.Int64).to_numpy()

    def build_adjacency(self, pairs: pl.DataFrame) -> np.ndarray:
        """Return a boolean (source, target) matrix of the `source` and `target` codes in `pairs`."""
        adjacency = np.zeros((len(self.codes), len(self.codes)), bool)
        adjacency[self.get_indices(pairs["source"]), self.get_indices(pairs["target"])] = True
        return adjacency

    @cached_property
    def related(self) -> np.ndarray:
        """The boolean (source, target) matrix of related occupations."""
        return self.build_adjacency(self.triples.filter(IS_RELATED))

    def with_related(self, related: np.ndarray) -> Graph:
        """Return a copy whose related pairs are those of the boolean (source, target) matrix `related`."""
        sources, targets = (pl.Series(self.codes).gather(indices) for indices in np.nonzero(related))
        pairs = pl.DataFrame({"source": sources, "target": targets})
        pairs = pairs.with_columns(relation=pl.lit(Relation.RELATED_OCCUPATION.value))
        return replace(self, triples=pl.concat([self.triples.filter(~IS_RELATED), pairs], how="diagonal"))


def collect_relations(taxonomy: Taxonomy) -> pl.DataFrame:
    """Return the relations of `taxonomy`, and its keyword terms as the relation `KEYWORD`."""
    keywords = taxonomy.terms.filter(kind=KEYWORD).select(
        source="code", relation="kind", target="keyword:" + pl.col("text").str.to_lowercase(), label="text"
    )
    return pl.concat([taxonomy.relations, keywords], how="diagonal")


def derive_activities(relations: pl.DataFrame) -> pl.DataFrame:
    """Return `ACTIVITY` relations from each occupation to the detailed work activities of its tasks."""
    tasks = relations.filter(relation=Relation.TASK.value).select("source", task="target")
    task_activities = relations.filter(relation=Relation.TASK_ACTIVITY.value).rename({"source": "task"})
    return (
        tasks.join(task_activities, on="task", maintain_order="left_right")
        .select(relations.columns)
        .with_columns(relation=pl.lit(ACTIVITY))
        .unique(["source", "target"], maintain_order=True)
    )


def compact_triples(triples: pl.DataFrame) -> pl.DataFrame:
    """Replace the tasks in `triples` with their activities, and add the inverse of each related pair.

    A task belongs to one occupation, so it carries no information beyond its activities.
    """
    inverse_pairs = triples.filter(IS_RELATED).with_columns(
        source="target", target="source", relation=pl.lit("related from")
    )
    is_task_relation = pl.col("relation").is_in([Relation.TASK.value, Relation.TASK_ACTIVITY.value])
    return pl.concat([triples.filter(~is_task_relation), inverse_pairs, derive_activities(triples)])
