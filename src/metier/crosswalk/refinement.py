"""The codes that a job title may choose in place of a link's target, if that target is too coarse.

A target is too coarse if it is a group above the output level. So is a residual code, such as "Physicians,
All Other", which a crosswalk uses for a whole group if it has no link to the group's other codes.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from metier.crosswalk.code_system import CodeSystem

_RESIDUAL_TITLE_PATTERN = r"(?i)\ball other$|^(other|miscellaneous) |not elsewhere classified|\bn\.?e\.?c\.?$"
_RESIDUAL_ISCO_PATTERN = r"^\d{2,3}9$"


class RefinementScopes(NamedTuple):
    """The finer codes of each input value, in two tables so that values of one group share them.

    Attributes:
        values: Each `value` with a `scope`, the `depth` of its codes, and the code of its `group`.
        members: Each `scope` with each of its codes as `choice`.
    """

    values: pl.DataFrame
    members: pl.DataFrame


def find_refinement_scopes(links: pl.DataFrame, target: CodeSystem, level: int | None) -> RefinementScopes:
    """Return the finer codes that a title may choose for each value.

    Args:
        links: Each `value` with a link's `target`, its rolled-up `code`, and `is_unconfirmed`.
        target: The side converted to.
        level: The index of the output level, or None for the default level.
    """
    taxonomy = target.scoring_taxonomy
    codes, titles = taxonomy.nodes["code"], taxonomy.nodes["title"]
    is_residual = titles.str.contains(_RESIDUAL_TITLE_PATTERN)
    if target.is_isco_08:
        is_residual |= codes.str.contains(_RESIDUAL_ISCO_PATTERN)
    output_depth = taxonomy.get_level_index(None) if level is None else level

    def find_scope(code: str, is_rolled_up: bool, is_unconfirmed: bool) -> tuple[str, int, bool] | None:
        """Return the group, the depth of its members, and whether the crosswalk's targets are excluded."""
        node = group = taxonomy.node_indices[code]
        if taxonomy.depths[node] < output_depth:
            return code, output_depth, False
        if is_rolled_up or not is_residual[node]:
            return None
        while is_residual[group] and taxonomy.parents[group] >= 0:
            group = int(taxonomy.parents[group])
        return codes[group], int(taxonomy.depths[node]), not is_unconfirmed

    links = links.filter(pl.col("code").is_in(codes.implode()))
    is_rolled_up = (pl.col("code") != pl.col("target")).alias("is_rolled_up")
    links = links.select("value", "code", is_rolled_up, "is_unconfirmed")
    scope_indices: dict[tuple[str, int, bool], int] = {}
    value_rows = []
    for value, *link in links.unique(maintain_order=True).iter_rows():
        if scope := find_scope(*link):
            value_rows.append((value, scope_indices.setdefault(scope, len(scope_indices)), *scope[:2]))
    is_listed = _find_listed_nodes(target)
    member_rows = []
    for (group_code, depth, is_exclusive), index in scope_indices.items():
        group_node = taxonomy.node_indices[group_code]
        nodes = np.unique(taxonomy.ancestors[depth, taxonomy.occupations])
        is_member = taxonomy.ancestors[taxonomy.depths[group_node], nodes] == group_node
        nodes = nodes[is_member & (nodes != group_node)]
        member_rows += [(index, code) for code in codes.gather(nodes[~(is_listed[nodes] & is_exclusive)])]
    members = pl.DataFrame(member_rows, {"scope": pl.UInt32, "choice": pl.String}, orient="row")
    schema = {"value": pl.String, "scope": pl.UInt32, "group": pl.String, "depth": pl.Int32}
    values = pl.DataFrame(value_rows, schema, orient="row")
    return RefinementScopes(values.join(members, on="scope", how="semi", maintain_order="left"), members)


def _find_listed_nodes(target: CodeSystem) -> np.ndarray:
    """Return whether the crosswalk lists each node of `scoring_taxonomy`, an ancestor or a descendant."""
    taxonomy = target.scoring_taxonomy
    is_listed = taxonomy.nodes["code"].is_in(list(target.titles)).to_numpy()
    is_covered: np.ndarray = is_listed[taxonomy.ancestors].any(axis=0)
    is_covered[taxonomy.ancestors[:, is_listed]] = True
    return is_covered
