"""Moves and paths to recommend to a person, as opposed to forecasts of the moves that people make."""

from functools import cached_property

import numpy as np
import polars as pl

from metier.careers.ranks import compute_target_ranks
from metier.careers.transition_model import MAX_JOB_ZONE, MoveFilters, TransitionModel

# The constants of this module were set by reading the results for common occupations. None is fitted.
_LOG_EMPLOYMENT_WEIGHT = 0.25
_LICENCE_WEIGHT = -0.4
_PREPARATION_GAP_WEIGHT = -0.3
_SAME_FIELD_WEIGHT = 0.5
# A recommended target is among this many occupations that are most similar to the source: in the same
# field, in another field, and if the move is demanding (it doubles the wage or enters a licensed profession).
_NEIGHBOR_COUNT = 50
_OTHER_FIELD_NEIGHBOR_COUNT = 25
_DEMANDING_NEIGHBOR_COUNT = 6
_MAX_PREPARATION_GAP = 1
_DEMANDING_WAGE_RATIO = 2.0
# O*NET merged job zones 1 and 2 in release 30.2.
_MIN_JOB_ZONE = 2
# Model-written: SOC code prefixes that belong to the field of another major group, such as its managers.
_FIELDS_BY_PREFIX = {
    "11-2022": 41,
    "11-3021": 15,
    "11-3031": 13,
    "11-3051": 51,
    "11-9021": 47,
    "11-903": 25,
    "11-9041": 17,
    "11-9051": 35,
    "11-9111": 29,
    "11-9121": 19,
    "11-9151": 21,
    "25-107": 29,
    "25-1112": 23,
    "31-": 29,
}
# Model-written: SOC code prefixes of occupations that recruit only from others, and the prefixes of those.
_PREREQUISITES = {
    "11-3021": ("11-9041", "13-1", "15-", "17-2"),
    "11-9032": ("11-903", "21-1012", "25-"),
    "11-9041": ("11-305", "11-9021", "11-9121", "15-", "17-"),
    "11-9121": ("11-9041", "15-2", "17-2", "19-"),
    "17-2": ("11-9041", "15-", "17-", "19-"),
    "23-1021": ("23-1",),
    "25-1071": ("19-1", "25-1", "29-"),
    "25-1072": ("29-114", "29-115", "29-116", "29-117"),
    "25-1112": ("23-1",),
    "29-1141": ("29-", "31-"),
    "29-1151": ("25-1072", "29-114", "29-116", "29-117"),
    "29-1161": ("25-1072", "29-114", "29-115", "29-117"),
    "29-1171": ("25-1072", "29-114", "29-115", "29-116"),
    "29-121": ("29-121", "29-122", "29-124"),
    "29-122": ("29-121", "29-122", "29-124"),
    "29-124": ("29-121", "29-122", "29-124"),
    "29-1299": ("29-12",),
    "29-2036": ("29-1124", "29-203"),
    "33-1011": ("33-1", "33-30"),
    "33-1012": ("33-1", "33-302", "33-303", "33-305"),
    "33-1021": ("33-2",),
    "33-3021": ("33-1", "33-30"),
    **{f"{group}-1": (f"{group}-", "11-") for group in (35, 37, 39, 45, 47, 49, 51, 53)},
    # Elected and appointed offices, and military occupations, are not entered by applying for a vacancy.
    "11-1031": (),
    "23-1023": (),
    "55-": (),
}

# The cost of a step of a path is the square root of the target's similarity rank, plus these.
_STEP_COST = 3.0
_SMALL_OCCUPATION_COST = 1.0
# These multiply the squares of the rises in preparation and in log wage, so several small rises cost less.
_PREPARATION_RISE_COST = 4.0
_WAGE_RISE_COST = 12.0
# A step that skips a prerequisite is taken only if there is no other path.
_PREREQUISITE_COST = 1000.0
# An intermediate occupation's wage is within this ratio of the range from the start's to the end's.
_PATH_WAGE_TOLERANCE = 1.1


class MoveAdvisor:
    """Selects and scores reachable moves. All matrices are (source, target).

    Args:
        model: The transition model.
        attributes: The result of `build_attributes`.
        is_soc: Whether the codes are those of SOC or O*NET.
    """

    def __init__(self, model: TransitionModel, attributes: pl.DataFrame, is_soc: bool) -> None:
        self._model = model
        self._codes = attributes["code"]
        self._is_soc = is_soc

    @cached_property
    def scores(self) -> np.ndarray:
        """Like `TransitionModel.probabilities`, with more weight on similarity and less on employment."""
        model = self._model
        logits = model.similarity_logits + model.learned_logits
        logits += _LOG_EMPLOYMENT_WEIGHT * np.log(model.employment)
        logits += np.float32(_LICENCE_WEIGHT) * model.needs_licence
        logits += np.float32(_SAME_FIELD_WEIGHT) * self._is_same_field
        logits += _PREPARATION_GAP_WEIGHT * self._preparation_gaps
        return model.compute_family_softmax(logits)

    @cached_property
    def is_recommended(self) -> np.ndarray:
        """Whether the target is similar, is reachable, and keeps the source's wage if that is known."""
        model = self._model
        source_wages = model.wages[:, None]
        is_profession = model.needs_licence & (model.preparation == MAX_JOB_ZONE)
        is_demanding = is_profession | (model.wages >= _DEMANDING_WAGE_RATIO * source_wages)
        # A graduate of one licensed profession would have to start a second one from the beginning.
        is_licensed_graduate = model.is_licensed & (model.preparation == MAX_JOB_ZONE)
        return (
            self._select_neighbors(_NEIGHBOR_COUNT)
            & (self._is_same_field | self._select_neighbors(_OTHER_FIELD_NEIGHBOR_COUNT))
            & (~is_demanding | (self._is_same_field & self._select_neighbors(_DEMANDING_NEIGHBOR_COUNT)))
            & ~(is_profession & is_licensed_graduate[:, None])
            & ((model.wages >= source_wages) | np.isnan(source_wages))
            & (self._preparation_gaps <= _MAX_PREPARATION_GAP)
            & self.meets_prerequisites
        )

    def find_path(self, start: int, end: int, filters: MoveFilters) -> list[int]:
        """Return the indices on the cheapest path from `start` to `end` inclusive, or [] if there is none."""
        from scipy import sparse
        from scipy.sparse.csgraph import dijkstra

        model = self._model
        is_node = self._select_intermediates(start, end)
        is_node[[start, end]] = True
        nodes = np.flatnonzero(is_node)
        sources = nodes[:, None]
        # Each step leads to work that is more like the end's.
        similarities = np.where(nodes == end, np.inf, model.similarity_logits[nodes, end])
        is_edge = model.apply_filters(sources, nodes, filters) & (similarities > similarities[:, None])
        # Only the first step may change to unrelated work.
        is_edge &= self._select_neighbors(_NEIGHBOR_COUNT)[sources, nodes] | (sources == start)
        costs = self._compute_step_costs(nodes)
        start_node, end_node = np.searchsorted(nodes, [start, end])
        _, predecessors = dijkstra(
            sparse.csr_array(costs * is_edge), indices=start_node, return_predecessors=True
        )
        path = [end_node]
        while predecessors[path[-1]] >= 0:
            path.append(predecessors[path[-1]])
        return nodes[path[::-1]].tolist() if len(path) > 1 else []

    def _compute_step_costs(self, nodes: np.ndarray) -> np.ndarray:
        """Return the (source, target) costs of the steps among the occupations at the indices `nodes`."""
        model = self._model
        sources = nodes[:, None]
        levels = model.preparation.clip(min=_MIN_JOB_ZONE)
        # `fmax` also turns an unknown rise into 0.
        preparation_rises = np.fmax(levels[nodes] - levels[sources], 0)
        wage_rises = np.fmax(np.log(model.wages[nodes] / model.wages[sources]), 0)
        return (
            _STEP_COST
            + np.sqrt(compute_target_ranks(model.similarity_probabilities)[sources, nodes])
            + _SMALL_OCCUPATION_COST * np.log(model.employment.max() / model.employment[nodes])
            + _PREPARATION_RISE_COST * preparation_rises**2
            + _WAGE_RISE_COST * wage_rises**2
            + _PREREQUISITE_COST * ~self.meets_prerequisites[sources, nodes]
        )

    def _select_neighbors(self, count: int) -> np.ndarray:
        """Return whether the target is among the `count` enterable occupations most similar to the source."""
        thresholds = self._top_similarities[:, :count][:, -1:]
        return self._similarities >= thresholds

    def _select_intermediates(self, start: int, end: int) -> np.ndarray:
        """Return whether each occupation may lie between `start` and `end` on a path."""
        model = self._model
        if model.wages[end] <= model.wages[start] and model.preparation[end] <= model.preparation[start]:
            return np.zeros_like(model.is_residual)
        is_related = self._is_same_field[end] | self._select_neighbors(_OTHER_FIELD_NEIGHBOR_COUNT)[end]
        is_excluded = ~is_related | model.is_residual | model.is_speciality
        endpoint_wages = model.wages[[start, end]]
        # Comparisons with NaN are false, so an unknown wage excludes nothing.
        is_excluded |= model.wages < endpoint_wages.min() / _PATH_WAGE_TOLERANCE
        is_excluded |= model.wages > endpoint_wages.max() * _PATH_WAGE_TOLERANCE
        if not np.isnan(model.preparation[end]):
            is_excluded |= ~(model.preparation <= model.preparation[end])
        # A third licence is worth obtaining only as a lower grade in the end's field.
        is_lower_grade = self._is_same_field[end] & (model.preparation < model.preparation[end])
        is_excluded |= model.needs_licence[start] & model.needs_licence[end] & ~is_lower_grade
        is_excluded |= ~self.meets_prerequisites.any(axis=0)
        return ~is_excluded & model.is_move[start] & model.is_move[end]

    @cached_property
    def _similarities(self) -> np.ndarray:
        return self._model.similarity_logits + self._model.learned_logits

    @cached_property
    def _top_similarities(self) -> np.ndarray:
        """Each source's `_NEIGHBOR_COUNT` highest similarities to enterable targets, in descending order."""
        is_enterable = self._model.is_move & ~self._model.is_residual & self.meets_prerequisites
        ascending = np.sort(np.where(is_enterable, self._similarities, -np.inf), axis=1)
        return ascending[:, ::-1][:, :_NEIGHBOR_COUNT].copy()

    @cached_property
    def _is_same_field(self) -> np.ndarray:
        """Whether two occupations share a field: about a SOC major group. Other taxonomies are one field."""
        if not self._is_soc:
            return np.ones_like(self._model.is_move)
        fields = self._codes.str.head(2).to_numpy().astype(int)
        for prefix, field in _FIELDS_BY_PREFIX.items():
            fields[self._codes.str.starts_with(prefix).to_numpy()] = field
        return fields[:, None] == fields

    @cached_property
    def _preparation_gaps(self) -> np.ndarray:
        """The absolute difference in preparation, or 0 if it is unknown."""
        levels = self._model.preparation.clip(min=_MIN_JOB_ZONE)
        return np.nan_to_num(abs(levels - levels[:, None]))

    @cached_property
    def meets_prerequisites(self) -> np.ndarray:
        """Whether the target recruits from the source."""
        is_met = np.ones_like(self._model.is_move)
        if self._is_soc:
            codes = self._codes.to_list()
            for target_prefix, source_prefixes in _PREREQUISITES.items():
                is_source = np.array([code.startswith(source_prefixes) for code in codes])
                is_met[:, self._codes.str.starts_with(target_prefix).to_numpy()] = is_source[:, None]
        return is_met
