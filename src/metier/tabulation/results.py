"""The output table of counts and shares, and its summary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from metier.formatting import format_count
from metier.tables import add_columns
from metier.tabulation.codes import NO_NODE
from metier.tabulation.counting import CodedCounts
from metier.tabulation.estimation import AuditRows, CellTotals, estimate_counts
from metier.tabulation.rows import Grouping

NO_CODE_TITLE = "No code"
OUTPUT_COLUMNS = ("occupation_code", "occupation_title", "count", "count_low", "count_high", "share")
_COUNT_DECIMALS = 2
# Enough for any population, and few enough to remove the rounding error of a sum.
_WEIGHT_SIGNIFICANT_DIGITS = 12
_SHARE_SIGNIFICANT_DIGITS = 6
_BOUND_DECIMALS = 6


@dataclass(frozen=True)
class Tabulation:
    """The coder's counts, and the result of `read_audit` if there is an audit sample."""

    counts: CodedCounts
    audit: pl.DataFrame | None = None

    def build_table(self, groupings: Sequence[Grouping] | None = None) -> pl.DataFrame:
        """Return the columns of `groupings` (by default all) and `OUTPUT_COLUMNS`, in sorted order."""
        groupings = self.counts.reader.groupings if groupings is None else groupings
        keys = [grouping.key for grouping in groupings]
        cells = self._estimate_cells(keys)
        # The appended row is the one for NO_NODE.
        nodes = self.counts.code_source.taxonomy.nodes.select(
            occupation_code="code", occupation_title="title"
        )
        nodes = nodes.vstack(pl.DataFrame([(None, NO_CODE_TITLE)], nodes.schema, orient="row"))
        cells = cells.hstack(nodes[cells["node"].to_numpy() % nodes.height])
        # Numbers sort by value, before any text.
        sort_keys = [
            expr for key in keys for expr in (pl.col(key).cast(pl.Float64, strict=False), pl.col(key))
        ]
        cells = cells.sort(*sort_keys, "occupation_code", nulls_last=True)
        outputs = cells.select(OUTPUT_COLUMNS)
        groups = [self._restore_dtype(cells[grouping.key], grouping) for grouping in groupings]
        return add_columns(pl.DataFrame(groups), outputs) if groups else outputs

    def describe(self) -> list[str]:
        """Return sentences on what was counted, and on whether it is corrected."""
        counts = self.counts
        taxonomy = counts.code_source.taxonomy
        statuses = sorted(counts.status_counts.items(), key=lambda item: (-item[1], item[0]))
        row_counts = [format_count(counts.row_count, "row"), *(f"{size:,} {name}" for name, size in statuses)]
        summary = (
            f"Counted {', '.join(row_counts)}. "
            f"Taxonomy: {taxonomy.name} {taxonomy.release}, level {taxonomy.levels[counts.level_index]}."
        )
        if job_columns := counts.code_source.job_columns:
            names = ", ".join(f'"{name}"' for name in job_columns if name)
            summary += f" Coded {names} with {min(counts.model_names)}."
        if counts.reader.weight_column:
            summary += f' Weights: "{counts.reader.weight_column}".'
        if counts.config.repost_key:
            summary += f" Left out {format_count(counts.repost_count, 'repost')}."
        sentences = [summary]
        if broader_count := self._count_broader_rows():
            sentences.append(f"Counted {format_count(broader_count, 'row')} under a code above that level.")
        if self.audit is None:
            sentences.append("Without an audit, the counts include coding errors and have no intervals.")
        else:
            error_count = (self.audit["node"] != self.audit["checked_node"]).sum()
            sentences.append(
                f"Corrected with an audit of {format_count(self.audit.height, 'row')}, "
                f"{error_count:,} of them miscoded at that level. "
                "The 95% intervals cover coding error only."
            )
        return sentences

    def _estimate_cells(self, keys: list[str]) -> pl.DataFrame:
        """Return `keys`, `node`, and the count, bounds and share of each cell."""
        cell_keys = [*keys, "node"]
        cells = self.counts.cells
        if self.audit is not None:
            # The checker may give a code that the coder gave to no row of the group.
            checked_cells = self.audit.select(*keys, node="checked_node")
            cells = pl.concat([cells, checked_cells], how="diagonal")
        cells = cells.group_by(cell_keys).agg(pl.col("weight", "row_count").sum()).sort(cell_keys)
        group = pl.struct(keys).rle_id() if keys else pl.lit(0, pl.UInt32)
        cells = cells.with_columns(group=group).with_row_index("cell")
        is_weighted = self.counts.reader.weight_column is not None
        if self.audit is None:
            no_bound = pl.lit(None, pl.Float64)
            count = pl.col("weight" if is_weighted else "row_count")
            cells = cells.with_columns(count=count, count_low=no_bound, count_high=no_bound)
        else:
            cells = cells.hstack(_correct_cells(cells, self.audit, keys))
        share = pl.col("count") / pl.col("weight").sum().over("group")
        cells = cells.with_columns(share=share.fill_nan(None).round_sig_figs(_SHARE_SIGNIFICANT_DIGITS))
        if is_weighted:
            return cells.with_columns(
                pl.col("count", "count_low", "count_high").round_sig_figs(_WEIGHT_SIGNIFICANT_DIGITS)
            )
        # A true number of rows is an integer, so the bounds are rounded outwards.
        return cells.with_columns(
            pl.col("count").round(_COUNT_DECIMALS),
            pl.col("count_low").round(_BOUND_DECIMALS).floor(),
            pl.col("count_high").round(_BOUND_DECIMALS).ceil(),
        )

    def _restore_dtype(self, texts: pl.Series, grouping: Grouping) -> pl.Series:
        """Return a group column with its input name, and its input dtype if that is a number or date."""
        table = self.counts.reader.table
        dtype = table.schema[grouping.column]
        texts = texts.alias(grouping.column)
        if grouping.period or table.value_labels.by_variable.get(grouping.column):
            return texts
        if dtype == pl.Boolean:
            return texts == "true"
        if dtype == pl.Date:
            return texts.str.to_date("%F")
        return texts.cast(dtype) if dtype.is_numeric() else texts

    def _count_broader_rows(self) -> int:
        taxonomy = self.counts.code_source.taxonomy
        cells = self.counts.cells.filter(pl.col("node") != NO_NODE)
        nodes = cells["node"].to_numpy()
        is_broader = (taxonomy.depths[nodes] < self.counts.level_index) & np.isin(nodes, taxonomy.parents)
        return int(cells["row_count"].filter(is_broader).sum())


def _correct_cells(cells: pl.DataFrame, audit: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    def find_cell_indices(node_column: str) -> np.ndarray:
        rows = audit.select(*keys, node=node_column)
        rows = rows.join(cells, on=[*keys, "node"], nulls_equal=True, maintain_order="left")
        return rows["cell"].to_numpy()

    estimates = estimate_counts(
        CellTotals(*(cells[name].to_numpy() for name in ("group", "weight", "row_count"))),
        AuditRows(find_cell_indices("node"), find_cell_indices("checked_node"), audit["weight"].to_numpy()),
    )
    return pl.DataFrame({"count": estimates.counts, "count_low": estimates.low, "count_high": estimates.high})
