"""The O*NET database as text, Excel or CSV, in the layouts up to 30.1 and from 30.3."""

import re

import polars as pl

from metier.errors import MetierError, format_items
from metier.taxonomy.readers.groups import SOC_LEVELS, get_soc_parent
from metier.taxonomy.readers.package_data import read_soc_nodes
from metier.taxonomy.readers.release import Release
from metier.taxonomy.relations import Relation
from metier.taxonomy.tree import TaxonomyTree

PUBLISHER = "onet"
FILE_PATTERN = "occupation data"
_CODE_COLUMN = "O*NET-SOC Code"
RATED_ELEMENTS = {
    "1.A": Relation.ABILITY,
    "2.A": Relation.BASIC_SKILL,
    "2.B": Relation.TRANSFERABLE_SKILL,
    "2.C": Relation.KNOWLEDGE,
    "4.A": Relation.WORK_ACTIVITY,
}
_RATING_FILES = {
    "skills": (Relation.BASIC_SKILL, Relation.TRANSFERABLE_SKILL),
    "essential skills": (Relation.BASIC_SKILL,),
    "transferable skills": (Relation.TRANSFERABLE_SKILL,),
    "knowledge": (Relation.KNOWLEDGE,),
    "abilities": (Relation.ABILITY,),
    "work activities": (Relation.WORK_ACTIVITY,),
}
_LINK_FILES = {
    Relation.TASK: ("task statements", {"target": "Task ID", "label": "Task"}),
    Relation.JOB_ZONE: ("job zones", {"target": "Job Zone"}),
    Relation.RELATED_OCCUPATION: (
        "related occupations",
        {"target": f"Related {_CODE_COLUMN}", "level": "Index"},
    ),
    Relation.SOFTWARE: ("technology skills|software skills", {"target": "Example"}),
}
_RATING_COLUMNS = {
    "target": "Element ID",
    "label": "Element Name",
    "scale": "Scale ID",
    "value": "Data Value",
}
# The two minor groups that SOC 2010 numbered differently from SOC 2018.
_MINOR_CODES_2010 = {"15-11": "15-1100", "31-10": "31-1000"}
_TITLES_2010 = {"15-1100": "Computer Occupations", "31-1000": "Nursing, Psychiatric, and Home Health Aides"}
# Column names from release 30.3 on, and the older names that this module uses.
_COLUMN_RENAMES = {
    "Job Title": "Alternate Title",
    "Workplace Example": "Example",
    "DWA Element ID": "DWA ID",
    "DWA Element Name": "DWA Title",
}


def read_release(release: Release) -> TaxonomyTree:
    """Return O*NET under the SOC groups, with its titles and the requested relations."""
    table = release.require_file(FILE_PATTERN, "Occupation Data").read_table(
        _CODE_COLUMN, "Title", "Description"
    )
    occupations = table.select(code=_CODE_COLUMN, title="Title", description="Description")
    return build_onet_tree(
        read_version(release), occupations, _read_titles(release), _read_relations(release)
    )


def build_onet_tree(
    version: str, occupations: pl.DataFrame, titles: list[pl.DataFrame], relations: list[pl.DataFrame]
) -> TaxonomyTree:
    """Return the O*NET taxonomy.

    Args:
        version: The release number, or "" if unknown.
        occupations: The `code`, `title` and `description` of each O*NET-SOC occupation.
        titles: Tables of terms.
        relations: Tables of relations, each with only the columns that it fills.
    """
    return TaxonomyTree.build(
        name=PUBLISHER,
        release=version,
        language="en",
        levels=SOC_LEVELS,
        default_level="detailed",
        nodes=_add_soc_groups(occupations),
        terms=_concatenate_tables(titles),
        relations=_rename_merged_zone(_concatenate_tables(relations)),
    )


def _rename_merged_zone(relations: pl.DataFrame | None) -> pl.DataFrame | None:
    """Label zone 2 "Job Zone 1-2" in a release that has no zone 1, as from 30.2."""
    if relations is None or "label" not in relations.columns or (relations["target"] == "zone:1").any():
        return relations
    is_merged_zone = pl.col("target") == "zone:2"
    return relations.with_columns(
        label=pl.when(is_merged_zone).then(pl.lit("Job Zone 1-2")).otherwise("label")
    )


def read_version(release: Release) -> str:
    """Return the version in the Read Me file or in the name of the directory or zip, or ""."""
    read_me = release.find_file("read me")
    match = re.search(rb"O\*NET (\d+\.\d+) Database", read_me.read_bytes()) if read_me else None
    if match:
        return match[1].decode()
    return release.parse_version(r"(?:db|onet)[ _-]?(\d\d)[._](\d)(?!\d)")


def build_links(relation: Relation, table: pl.DataFrame) -> pl.DataFrame:
    """Return relations of the kind `relation` from a `table` with O*NET's ids as `source` and `target`."""
    target = pl.col("target")
    columns = {
        Relation.TASK: {"target": "task:" + target},
        Relation.TASK_ACTIVITY: {"source": "task:" + pl.col("source")},
        Relation.JOB_ZONE: {"target": "zone:" + target, "label": "Job Zone " + target, "level": target},
        Relation.SOFTWARE: {"target": "software:" + target, "label": target},
    }
    return table.with_columns(relation=pl.lit(relation.value), **columns.get(relation, {}))


def pivot_ratings(ratings_by_scale: pl.DataFrame) -> pl.DataFrame:
    """Return one relation per occupation and element, from one row per `scale` and its `value`."""
    value = pl.col("value").cast(pl.Float64, strict=False)
    return (
        ratings_by_scale.group_by("source", "target", maintain_order=True)
        .agg(
            pl.col("label").first(),
            importance=value.filter(pl.col("scale") == "IM").first(),
            level=value.filter(pl.col("scale") == "LV").first(),
        )
        .with_columns(relation=pl.col("target").str.head(3).replace_strict(RATED_ELEMENTS, default=None))
        .drop_nulls("relation")
    )


def _read_optional_table(release: Release, name: str, column: str = _CODE_COLUMN) -> pl.DataFrame | None:
    file = release.find_file(name)
    return file.read_table(column).rename(_COLUMN_RENAMES, strict=False) if file else None


def _read_titles(release: Release) -> list[pl.DataFrame]:
    tables = []
    if (table := _read_optional_table(release, "sample of reported titles")) is not None:
        tables.append(table.select(code=_CODE_COLUMN, kind=pl.lit("common"), text="Reported Job Title"))
    if (table := _read_optional_table(release, "alternate titles|job titles")) is not None:
        columns = [name for name in ("Alternate Title", "Short Title") if name in table.columns]
        tables += [table.select(code=_CODE_COLUMN, kind=pl.lit("other"), text=name) for name in columns]
    return tables


def _read_relations(release: Release) -> list[pl.DataFrame]:
    tables = []
    for relation, (name, columns) in _LINK_FILES.items():
        if (
            release.includes_relations(relation)
            and (table := _read_optional_table(release, name)) is not None
        ):
            tables.append(build_links(relation, table.select(source=_CODE_COLUMN, **columns)))
    for name, relations in _RATING_FILES.items():
        if (
            release.includes_relations(*relations)
            and (table := _read_optional_table(release, name)) is not None
        ):
            tables.append(pivot_ratings(table.select(source=_CODE_COLUMN, **_RATING_COLUMNS)))
    if (
        release.includes_relations(Relation.TASK_ACTIVITY)
        and (table := _read_optional_table(release, "tasks to dwas")) is not None
    ):
        label = pl.col("DWA ID").replace_strict(_read_activity_names(release, table), default=None)
        tables.append(
            build_links(Relation.TASK_ACTIVITY, table.select(source="Task ID", target="DWA ID", label=label))
        )
    return tables


def _read_activity_names(release: Release, tasks: pl.DataFrame) -> dict[str, str]:
    """Return the name of each detailed work activity. The text edition has them in a separate file."""
    if "DWA Title" in tasks.columns:
        return dict(tasks.select("DWA ID", "DWA Title").iter_rows())
    for name, column in (("dwa reference", "DWA ID"), ("gwas to iwas to dwas", "DWA Element ID")):
        if (table := _read_optional_table(release, name, column)) is not None:
            return dict(table.select("DWA ID", "DWA Title").iter_rows())
    return {}


def _concatenate_tables(tables: list[pl.DataFrame]) -> pl.DataFrame | None:
    return pl.concat(tables, how="diagonal_relaxed") if tables else None


def _add_soc_groups(occupations: pl.DataFrame) -> pl.DataFrame:
    """Return the nodes of `occupations` and of their SOC groups, which the O*NET database omits."""
    is_valid = pl.col("code").str.contains(r"^\d\d-[1-9]\d[1-9]\d\.\d\d$").fill_null(False)
    if malformed_codes := occupations.filter(~is_valid)["code"].to_list():
        raise MetierError(f"These are not O*NET-SOC codes: {format_items(malformed_codes)}.")
    is_2010 = occupations["code"].str.starts_with("15-11").any()
    soc_nodes = read_soc_nodes()
    titles = dict(zip(soc_nodes["code"], soc_nodes["title"], strict=True)) | _TITLES_2010
    leaves = occupations.sort("code").with_columns(parent=pl.col("code").str.head(7), level=pl.lit("onet"))
    # The first child, `.00`, is the SOC occupation itself. SOC 2010 has 19-1020.01 under a broad group.
    detailed_nodes = (
        leaves.filter(~pl.col("parent").str.ends_with("0"))
        .group_by(code="parent", maintain_order=True)
        .agg(pl.col("title", "description").first())
    )
    level_tables = [leaves, _add_parent_and_level(detailed_nodes, "detailed")]
    for level in reversed(SOC_LEVELS[:3]):
        # A group that SOC 2018 lacks is named after its children.
        groups = level_tables[-1].group_by(code="parent").agg(pl.col("title").str.join("; "), size=pl.len())
        title = pl.col("code").replace_strict(titles, default=pl.col("title"))
        if is_2010 and level == "broad":  # SOC 2018 added children to some of these, and renamed them.
            title = pl.when(pl.col("size") == 1).then("title").otherwise(title)
        level_tables.append(_add_parent_and_level(groups.select("code", title=title), level))
    # A SOC 2010 code with a different title may cover different workers.
    join_keys = ["code", "title"] if is_2010 else ["code"]
    statistics = soc_nodes.select(*join_keys, "employment", "median_wage")
    return pl.concat(level_tables, how="diagonal").join(statistics, on=join_keys, how="left")


def _add_parent_and_level(groups: pl.DataFrame, level: str) -> pl.DataFrame:
    parents = pl.Series("parent", [_get_group_parent(code, level) for code in groups["code"]], pl.String)
    return groups.with_columns(parents, level=pl.lit(level))


def _get_group_parent(code: str, level: str) -> str | None:
    if level == "minor":
        return code[:2] + "-0000"
    if level == "broad" and code[:5] in _MINOR_CODES_2010:
        return _MINOR_CODES_2010[code[:5]]
    return get_soc_parent(code)
