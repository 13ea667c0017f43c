"""Each occupation's preparation, pay, employment and licence."""

from pathlib import Path

import numpy as np
import polars as pl

from metier.taxonomy.builtin import SOC_LEVELS
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy

# Model-written: the licence that most US states, or federal law, require for each SOC code prefix.
_LICENCE_PATH = Path(__file__).with_name("licences.tsv")
# Model-written: the usual preparation for each SOC code prefix, on the scale of job zones: 2 for high school
# or less, 3 for vocational training, 4 for a bachelor's degree and 5 for a graduate degree.
_PREPARATION_PATH = Path(__file__).with_name("preparation.tsv")
# The skill level of each ISCO-08 major group, on the same scale. The armed forces (0) span several.
_ISCO_PREPARATION = {"1": 4, "2": 4, "3": 3, "4": 2, "5": 2, "6": 2, "7": 2, "8": 2, "9": 1}
PREPARATION_LABELS = {
    1: "secondary school or less",
    2: "secondary school or less",
    3: "vocational training",
    4: "a degree",
    5: "a graduate degree",
}
_SOC_PREFIX_LENGTHS = (7, 6, 5, 4, 2)
_STATISTIC_COLUMNS = ("employment", "median_wage")

# Occupation indices. A series may have nulls.
type Indices = np.ndarray | pl.Series


def has_soc_levels(taxonomy: Taxonomy) -> bool:
    """Return whether `taxonomy` is an edition of SOC or O*NET."""
    return taxonomy.levels[:4] == SOC_LEVELS[:4]


def has_isco_codes(taxonomy: Taxonomy) -> bool:
    """Return whether `taxonomy` is ISCO-08 or ESCO."""
    return taxonomy.name.partition(":")[0] in ("isco", "esco")


def build_attributes(taxonomy: Taxonomy, codes: list[str], wages: pl.DataFrame | None = None) -> pl.DataFrame:
    """Return one row of attributes for each of `codes`.

    O*NET's specialities, such as Acute Care Nurses, have no statistics of their own. They form a `family`
    with their SOC occupation, and take its employment and wage.

    Args:
        taxonomy: The taxonomy of `codes`.
        codes: The occupations, in matrix order.
        wages: The result of `read_wages`, to replace the taxonomy's employment and wages.

    Returns:
        `code`, `title`, `uri`, `job_zone`, `family`, `is_residual`, `licence`, `employment`, `median_wage`,
        and `preparation`: the job zone or, without one, an estimate on its scale from a SOC or ISCO code.
    """
    nodes = taxonomy.nodes
    if wages is not None:
        nodes = nodes.drop(_STATISTIC_COLUMNS).join(wages, on="code", how="left", maintain_order="left")
    is_soc = has_soc_levels(taxonomy)
    zones = taxonomy.relations.filter(relation=Relation.JOB_ZONE.value).unique("source", keep="first")
    zones = zones.select(code="source", job_zone=pl.col("level").cast(pl.Int64))
    attributes = (
        pl.DataFrame({"code": codes})
        .join(nodes.select("code", "title", "uri"), on="code", maintain_order="left")
        .join(zones, on="code", how="left", maintain_order="left")
        .with_columns(
            family=pl.col("code").str.head(7) if is_soc else "code",
            is_residual=pl.col("title").str.ends_with(", All Other"),
            licence=_look_up_soc_prefix(_LICENCE_PATH) if is_soc else pl.lit(None, pl.String),
            preparation=pl.coalesce("job_zone", _estimate_preparation(taxonomy)),
        )
        .join(_build_family_statistics(nodes, is_soc), on="family", how="left", maintain_order="left")
    )
    # The occupations under an "All Other" code are unrelated: each is its own family, with an equal
    # part of the employment.
    is_residual_family = pl.col("family_title").str.ends_with(", All Other")
    return attributes.with_columns(
        employment=pl.when(is_residual_family)
        .then(pl.col("employment") / pl.len().over("family"))
        .otherwise("employment"),
        family=pl.when(is_residual_family).then("code").otherwise("family"),
    ).drop("family_title")


def build_pair_columns(attributes: pl.DataFrame, sources: Indices, targets: Indices) -> pl.DataFrame:
    """Return the code, title and any URI of the occupations at the indices `sources` and `targets`."""
    names = ["code", "title", "uri"] if attributes["uri"].count() else ["code", "title"]
    sides = (("source", sources), ("target", targets))
    return pl.DataFrame(
        {f"{side}_{name}": attributes[name].gather(rows) for side, rows in sides for name in names}
    )


def build_statistic_columns(attributes: pl.DataFrame, sources: Indices, targets: Indices) -> pl.DataFrame:
    """Return the job zone, wage and employment of `sources` and `targets`, with the changes."""
    columns = {}
    for name in ("job_zone", "median_wage", "employment"):
        values = attributes[name].round().cast(pl.Int64)
        columns[f"source_{name}"] = values.gather(sources)
        columns[f"target_{name}"] = values.gather(targets)
        if name != "employment":
            columns[f"{name}_change"] = columns[f"target_{name}"] - columns[f"source_{name}"]
    return pl.DataFrame(columns)


def _build_family_statistics(nodes: pl.DataFrame, is_soc: bool) -> pl.DataFrame:
    """Return the statistics by `family`. Occupations that BLS pools share their broad group's equally."""
    if is_soc:
        groups = nodes.filter(level="broad").select(
            parent="code", group_employment="employment", group_wage="median_wage"
        )
        is_pooled = pl.col("employment").is_null().all().over("parent")
        nodes = nodes.join(groups, on="parent", how="left").with_columns(
            employment=pl.when(is_pooled)
            .then(pl.col("group_employment") / pl.len().over("parent"))
            .otherwise("employment"),
            median_wage=pl.coalesce("median_wage", pl.when(is_pooled).then("group_wage")),
        )
    return nodes.select(pl.col(_STATISTIC_COLUMNS), family="code", family_title="title")


def _estimate_preparation(taxonomy: Taxonomy) -> pl.Expr:
    if has_soc_levels(taxonomy):
        return _look_up_soc_prefix(_PREPARATION_PATH)
    if has_isco_codes(taxonomy):
        return pl.col("code").str.head(1).replace_strict(_ISCO_PREPARATION, default=None)
    return pl.lit(None, pl.Int64)


def _look_up_soc_prefix(path: Path) -> pl.Expr:
    """Return the value of the longest prefix of `code` in the table of values and prefixes at `path`."""
    rows = pl.read_csv(path.read_bytes(), separator="\t", quote_char=None).iter_rows()
    values = {prefix: value for value, prefixes in rows for prefix in prefixes.split()}
    return pl.coalesce(
        pl.col("code").str.head(length).replace_strict(values, default=None) for length in _SOC_PREFIX_LENGTHS
    )
