"""The conversion result of each distinct value of a column. Rows are then converted by a join."""

import polars as pl

from metier.crosswalk.code_system import CodeSystem
from metier.crosswalk.link_table import merge_links

STATUSES = (
    "converted",
    "by_title",
    "refined",
    "review",
    "split",
    "ambiguous",
    "contradicted",
    "unmapped",
    "empty",
)
# Weights that differ only by rounding error sort as equal.
_WEIGHT_DECIMALS = 12


def roll_up_targets(links: pl.DataFrame, target: CodeSystem, level: int | None) -> pl.DataFrame:
    """Add `code` to `links`: each target's ancestor at the level index `level`, or the target if None."""
    if level is None:
        return links.with_columns(code="target")
    codes = target.tree.nodes["code"]
    return links.with_columns(
        code=pl.col("target").replace(codes, codes.gather(target.tree.ancestors[level]))
    )


def build_lookup_table(
    values: pl.DataFrame, links: pl.DataFrame, target: CodeSystem, *, expand: bool, min_confidence: float
) -> pl.DataFrame:
    """Return the output fields of each `value` and `choice`.

    Args:
        values: Each `value` with its `source` code, or a `note` on why it has none.
        links: A result of `roll_up_targets`.
        target: The side converted to, for titles and URIs.
        expand: Whether a value gets a row for each candidate.
        min_confidence: A link below this confidence gets the status "review".

    Returns:
        Rows with a null `choice`, which apply by default, and for each candidate of an ambiguous value a
        row that applies if a job title chooses it.
    """
    rows = values.join(_build_candidates(links), on="source", how="left", maintain_order="left_right")
    is_ambiguous = pl.col("candidates").is_not_null()
    has_source = pl.col("source").is_not_null()
    has_code = pl.col("code").is_not_null()
    is_unsure = (pl.col("needs_review") | (pl.col("confidence") < min_confidence)).fill_null(False)
    status = (
        pl.when(~has_source & pl.col("note").is_null())
        .then(pl.lit("empty"))
        .when(is_ambiguous & (has_code | (not expand)))
        .then(pl.lit("split" if expand else "ambiguous"))
        .when(has_code & is_unsure)
        .then(pl.lit("review"))
        .when(has_code)
        .then(pl.lit("converted"))
        .otherwise(pl.lit("unmapped"))
    )
    note = (
        pl.when(pl.col("is_partial") & (~has_code | (not expand)))
        .then(pl.lit("has no counterpart in part"))
        .when(has_source & ~has_code)
        .then(pl.lit("has no link in the crosswalk"))
        .when(is_ambiguous & pl.col("has_missing_size"))
        .then(pl.lit("is split equally, as a target has no size"))
        .when(has_code & is_unsure & (~is_ambiguous | expand))
        .then(pl.lit("has an unsure link that nobody has confirmed"))
        .otherwise("note")
    )
    default_rows = rows.with_columns(
        choice=pl.lit(None, pl.String),
        weight=pl.when(is_ambiguous).then("weight").otherwise(1.0),
        status=status,
        note=note,
    )
    if not expand:
        default_rows = default_rows.unique("value", keep="first", maintain_order=True)
        default_rows = default_rows.with_columns(
            pl.when(~is_ambiguous).then(pl.col("code", "relation", "confidence"))
        )
    choice_rows = rows.filter(is_ambiguous, has_code)
    choice_rows = choice_rows.with_columns(choice="code", weight=1.0, status=pl.lit("by_title"))
    lookup_table = pl.concat([default_rows, choice_rows], how="diagonal")
    return lookup_table.join(target.labels, on="code", how="left", maintain_order="left")


def _build_candidates(links: pl.DataFrame) -> pl.DataFrame:
    """Return a row per `source` and `code`, by descending weight. `is_partial` marks a link to null."""
    # A relation describes the target, and not its group.
    links = links.with_columns(relation=pl.when(pl.col("code") == pl.col("target")).then("relation"))
    missing_sizes = links.group_by("source").agg(pl.col("has_missing_size").any())
    candidates = merge_links(links, "source", "code").sort(
        "source",
        pl.col("weight").round(_WEIGHT_DECIMALS),
        "code",
        descending=[False, True, False],
        nulls_last=True,
    )
    is_ambiguous = pl.len().over("source") > 1
    return candidates.join(missing_sizes, on="source", maintain_order="left").with_columns(
        candidates=pl.when(is_ambiguous).then(pl.col("code").str.join("|").over("source")),
        is_partial=is_ambiguous & pl.col("code").is_null().any().over("source"),
    )
