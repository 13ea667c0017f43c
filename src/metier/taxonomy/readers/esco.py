"""ESCO's CSV release, in any language."""

import polars as pl

from metier.errors import MetierError
from metier.taxonomy.genders import split_gendered_terms
from metier.taxonomy.readers.groups import ISCO_LEVELS, add_digit_hierarchy
from metier.taxonomy.readers.release import Release, ReleaseFile
from metier.taxonomy.relations import Relation
from metier.taxonomy.tree import TaxonomyTree

PUBLISHER = "esco"
FILE_PATTERN = "occupations [a-z]{2}"
OCCUPATION_LEVEL = "occupation"
UNTITLED_GROUP_PREFIX = "ISCO group "
_URI_COLUMN = "conceptUri"
_OPTIONAL_SKILL_COLUMNS = ("altLabels", "hiddenLabels", "description", "reuseLevel")
_LABEL = pl.col("preferredLabel").str.replace_all(r"\s+", " ")


def read_release(release: Release) -> TaxonomyTree:
    """Return ESCO in one language: the ISCO groups, the occupations, their titles and their skills."""
    files = release.find_files(FILE_PATTERN)
    language = release.select_language({file.key[-2:]: [file] for file in reversed(files)} or {"en": []})
    occupations = _read_occupations(
        release.require_file(f"occupations {language}", f"occupations_{language}.csv"), files
    )
    groups = _read_groups(release, language)
    skills = _read_skills(release, language)
    nodes = occupations.select(
        "code",
        "description",
        title="preferredLabel",
        parent=_build_parent_expression(release, occupations),
        level=pl.lit(OCCUPATION_LEVEL),
        uri=_URI_COLUMN,
    )
    return TaxonomyTree.build(
        name="esco" if language == "en" else f"esco:{language}",
        release=release.parse_version(r"(?:\bv|esco[ _-]?v?)(\d)[._](\d+)[._](\d+)"),
        language=language,
        levels=(*ISCO_LEVELS, OCCUPATION_LEVEL),
        nodes=pl.concat([groups, nodes], how="diagonal"),
        terms=_extract_titles(occupations),
        relations=_read_skill_relations(release, language, occupations, skills),
        skills=skills,
    )


def _read_latest_rows(file: ReleaseFile) -> pl.DataFrame:
    """Return the most recently modified row of each URI, since ESCO lists a few twice."""
    table = file.read_table(_URI_COLUMN, "preferredLabel").with_columns(_LABEL)
    if "modifiedDate" in table.columns:
        table = table.sort("modifiedDate", maintain_order=True)
    return table.unique(_URI_COLUMN, keep="last").sort(_URI_COLUMN)


def _read_occupations(file: ReleaseFile, all_language_files: list[ReleaseFile]) -> pl.DataFrame:
    """Read the occupations. If `file` has no codes, join them by URI from another language."""
    table = _read_latest_rows(file)
    if "code" in table.columns:
        return table
    for other_table in map(_read_latest_rows, all_language_files):
        if (
            "code" in other_table.columns
            and table[_URI_COLUMN].is_in(other_table[_URI_COLUMN].implode()).all()
        ):
            return table.join(other_table.select(_URI_COLUMN, "code"), on=_URI_COLUMN, maintain_order="left")
    raise MetierError(
        f'{file.name} has no "code" column. Put the English files of the same release beside it.'
    )


def _build_parent_expression(release: Release, occupations: pl.DataFrame) -> pl.Expr:
    """Take each parent from the hierarchy file if there is one, and else from the code's prefix."""
    parent_by_code = pl.col("code").str.replace(r"\.\d+$", "")
    if not (files := release.find_files("broaderrelationsoccpillar.*")):
        return parent_by_code
    links = files[0].read_table(_URI_COLUMN, "broaderUri").unique(_URI_COLUMN, keep="last")
    links = links.join(occupations.select("code", broaderUri=_URI_COLUMN), on="broaderUri")
    return pl.col(_URI_COLUMN).replace_strict(
        links[_URI_COLUMN], links["code"], default=parent_by_code, return_dtype=pl.String
    )


def _read_groups(release: Release, language: str) -> pl.DataFrame:
    """Read the ISCO groups. A group with no title in `language` takes the English one."""
    files = [release.find_file(f"iscogroups {name}") for name in dict.fromkeys([language, "en"])]
    tables = [
        file.read_table(_URI_COLUMN, "preferredLabel", "description").select(
            "description", uri=_URI_COLUMN, title=_LABEL
        )
        for file in files
        if file
    ]
    if not tables:
        raise MetierError(f"ESCO needs ISCOGroups_{language}.csv beside occupations_{language}.csv.")
    groups = (
        pl.concat(tables)
        .group_by("uri")
        .agg(pl.col("title").drop_nulls().first(), pl.col("description").first())
    )
    code = pl.col("uri").str.extract(r"/C(\d+)$")
    return add_digit_hierarchy(
        groups.with_columns(code=code, title=pl.coalesce("title", UNTITLED_GROUP_PREFIX + code)), ISCO_LEVELS
    )


def _extract_titles(occupations: pl.DataFrame) -> pl.DataFrame:
    kinds = {"preferredLabel": "common", "altLabels": "other", "hiddenLabels": "other"}
    titles = pl.concat(
        occupations.select(
            "code", kind=pl.lit(kind), text=pl.col(column).str.extract_all(r"\S(?:[^\r\n]*\S)?")
        ).explode("text")
        for column, kind in kinds.items()
        if column in occupations.columns
    )
    return split_gendered_terms(titles.drop_nulls("text"))


def _read_skills(release: Release, language: str) -> pl.DataFrame | None:
    if not release.includes_relations(Relation.ESSENTIAL_SKILL, Relation.OPTIONAL_SKILL):
        return None
    if not (file := release.find_file(f"skills {language}")):
        return None
    optional_columns = pl.DataFrame(schema=dict.fromkeys(_OPTIONAL_SKILL_COLUMNS, pl.String))
    return pl.concat([optional_columns, _read_latest_rows(file)], how="diagonal").select(
        "description",
        uri=_URI_COLUMN,
        title="preferredLabel",
        labels=pl.concat_str("altLabels", "hiddenLabels", separator="\n", ignore_nulls=True),
        reuse_level="reuseLevel",
    )


def _read_skill_relations(
    release: Release, language: str, occupations: pl.DataFrame, skills: pl.DataFrame | None
) -> pl.DataFrame | None:
    localized_file = release.find_file(f"occupationskillrelations.* {language}")
    file = localized_file or next(iter(release.find_files("occupationskillrelations.*")), None)
    if not file or not release.includes_relations(Relation.ESSENTIAL_SKILL, Relation.OPTIONAL_SKILL):
        return None
    links = file.read_table("occupationUri", "relationType", "skillUri")
    # The links apply to every language, but their labels only to the file's own.
    label = (
        pl.col("skillLabel") if localized_file and "skillLabel" in links.columns else pl.lit(None, pl.String)
    )
    if skills is not None:
        label = pl.col("skillUri").replace_strict(skills["uri"], skills["title"], default=label)
    return links.join(
        occupations, left_on="occupationUri", right_on=_URI_COLUMN, maintain_order="left"
    ).select(
        source="code",
        relation=pl.col("relationType") + "_skill",
        target=pl.coalesce("skillUri", "^skillLabel$"),
        label=label,
    )
