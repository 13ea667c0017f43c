"""A taxonomy's skills, the texts that name and describe them, and their links to occupations."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from metier.errors import MetierError
from metier.skills.word_lists import read_sections
from metier.taxonomy.registry import BUILTIN_NAMES
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.normalization import compute_title_keys

KEYWORD, ACTIVITY = "keyword", "activity"
_ESCO_WEIGHTS = {Relation.ESSENTIAL_SKILL.value: 1.0, Relation.OPTIONAL_SKILL.value: 0.5}
_RATED_RELATIONS = (
    Relation.BASIC_SKILL,
    Relation.TRANSFERABLE_SKILL,
    Relation.KNOWLEDGE,
    Relation.WORK_ACTIVITY,
)
RELATIONS = (*_ESCO_WEIGHTS, *_RATED_RELATIONS, Relation.SOFTWARE, Relation.TASK, Relation.TASK_ACTIVITY)
# O*NET rates every element for every occupation, from 1 to 5. It calls 3 "important".
_MIN_IMPORTANCE, _MAX_IMPORTANCE = 3, 5
_SOFTWARE_WEIGHT = 0.5
_DEFAULT_LANGUAGE = "en"


@dataclass(frozen=True, eq=False)
class SkillCatalog:
    """The skills of a taxonomy.

    Attributes:
        language: The ISO 639-1 code of the texts.
        skills: One row per skill, sorted by code: `skill_code`, `skill_title` and, for ESCO, `skill_uri`.
        details: For each row of `skills`: its other `labels` (a list), its `description`, the `relation` of
            its first link, its `occupation_count`, and whether it `is_standard`: transversal in ESCO, or
            a term of terms.txt.
        links: One row per occupation and skill that it needs: `occupation_code`, `skill_code`, `relation`
            (a `Relation`, "activity" or "keyword") and `weight`, from 0 to 1.
    """

    language: str
    skills: pl.DataFrame
    details: pl.DataFrame
    links: pl.DataFrame

    @classmethod
    def load(cls, source: str | Path | Taxonomy) -> SkillCatalog:
        """Return the skills that the publisher of a taxonomy lists or, if there are none, its keywords.

        Raises:
            MetierError: `source` is unknown, or has neither.
        """
        taxonomy = Taxonomy.load(source, relations=RELATIONS)
        language = taxonomy.language or _DEFAULT_LANGUAGE
        links = _collect_published_links(taxonomy.relations)
        if links.is_empty():
            links = _collect_keyword_links(taxonomy.terms)
            if taxonomy.name in BUILTIN_NAMES:
                links = _add_standard_terms(links)
        skills = links.group_by("skill_code").agg(
            pl.col("skill_title", "relation").first(),
            description=pl.col("description").str.join(" "),
            occupation_count=pl.col("occupation_code").drop_nulls().n_unique(),
            is_standard=pl.col("is_standard").any(),
        )
        skills = skills.with_columns(labels=pl.lit([], pl.List(pl.String)))
        is_esco = links["relation"].is_in(list(_ESCO_WEIGHTS)).any()
        if not taxonomy.skills.is_empty():
            is_esco = True
            esco_skills = taxonomy.skills.select(
                skill_code="uri",
                skill_title="title",
                labels=pl.col("labels").fill_null("").str.extract_all(r"\S(?:[^\r\n]*\S)?"),
                description=pl.col("description").fill_null(""),
                is_standard=pl.col("reuse_level").eq_missing("transversal"),
            )
            skills = skills.update(esco_skills, on="skill_code", how="full")
        if skills.is_empty():
            raise MetierError(
                f"{taxonomy.name} lists no skills. Set `taxonomy` to soc, isco, onet, or esco with its "
                "skills files."
            )
        skills = skills.sort("skill_code").with_columns(pl.col("occupation_count").fill_null(0))
        uri = {"skill_uri": "skill_code"} if is_esco else {}
        return cls(
            language,
            skills.select("skill_code", "skill_title", **uri),
            skills.drop("skill_code", "skill_title"),
            links.drop("skill_title", "description", "is_standard")
            .drop_nulls("occupation_code")
            .unique(["occupation_code", "skill_code"], keep="first", maintain_order=True),
        )


def _collect_published_links(relations: pl.DataFrame) -> pl.DataFrame:
    """Return the links with their `skill_title`. The `description` of an O*NET activity is a task of it."""
    relation = pl.col("relation")
    tasks = relations.filter(relation == Relation.TASK).select("source", task="target", description="label")
    activities = tasks.join(
        relations.filter(relation == Relation.TASK_ACTIVITY).rename({"source": "task"}),
        on="task",
        maintain_order="left",
    ).with_columns(relation=pl.lit(ACTIVITY))
    weights = {**_ESCO_WEIGHTS, Relation.SOFTWARE.value: _SOFTWARE_WEIGHT, ACTIVITY: 1.0}
    is_important = relation.is_in(_RATED_RELATIONS) & (pl.col("importance") >= _MIN_IMPORTANCE)
    return (
        pl.concat([relations, activities], how="diagonal")
        .filter(relation.is_in(list(weights)) | is_important, pl.col("label").is_not_null())
        .select(
            occupation_code="source",
            skill_code="target",
            skill_title=pl.col("label").str.strip_suffix("."),
            description="description",
            is_standard=False,
            relation=relation,
            weight=relation.replace_strict(weights, default=pl.col("importance") / _MAX_IMPORTANCE),
        )
    )


def _collect_keyword_links(terms: pl.DataFrame) -> pl.DataFrame:
    """Return a link for each keyword. Its code is its normalised text, so equal keywords are one skill."""
    keywords = terms.filter(pl.col("kind") == KEYWORD)
    return keywords.select(
        occupation_code="code",
        skill_code=pl.Series(compute_title_keys(keywords["text"].to_list()), dtype=pl.String),
        skill_title="text",
        description=pl.lit(None, pl.String),
        is_standard=False,
        relation=pl.lit(KEYWORD),
        weight=pl.lit(1.0),
    ).filter(pl.col("skill_code") != "")


def _add_standard_terms(links: pl.DataFrame) -> pl.DataFrame:
    """Add the terms of terms.txt to English keyword `links`, and drop the terms of employment.

    A term is linked to the occupations that have it within a keyword, or else to null.
    """
    employment_terms = "|".join(read_sections("words.txt")["employment terms"])
    links = links.filter(~pl.col("skill_title").str.contains(rf"(?i)\b(?:{employment_terms})\b"))
    titles = [title for section in read_sections("terms.txt").values() for title in section]
    terms = pl.DataFrame({"skill_code": compute_title_keys(titles), "skill_title": titles})
    # The case of a name counts, so that "Go" is not found in "go-live support".
    patterns = [f" {title} " for title in titles]
    words = " " + pl.col("skill_title").str.replace_all("[,()]", " ") + " "
    uses = links.select("occupation_code", skill_title=words.str.extract_many(patterns, overlapping=True))
    uses = uses.explode("skill_title").with_columns(pl.col("skill_title").str.strip_chars())
    term_links = terms.join(uses, on="skill_title", how="left", maintain_order="left_right")
    term_links = term_links.with_columns(is_standard=True, relation=pl.lit(KEYWORD), weight=pl.lit(1.0))
    return pl.concat([links, term_links], how="diagonal")
