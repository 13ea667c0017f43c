"""A conditional logit model of moves between occupations, with its filters and barriers."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from metier.errors import MetierError

# Coefficients of the logit, chosen on the training origins of the survey in docs/benchmarks.md.
_LOG_EMPLOYMENT_WEIGHT = 0.7
_LICENCE_WEIGHT = -0.3
_DISTANCE_WEIGHT = -0.17
_PROFILE_WEIGHT_WITH_LINKS = 0.8
_PROFILE_WEIGHT_WITHOUT_LINKS = 1.0
_WAGE_GAP_WEIGHT_WITH_LINKS = -0.2
_WAGE_GAP_WEIGHT_WITHOUT_LINKS = -0.7
# An occupation without an employment count is usually a small one.
_MISSING_EMPLOYMENT_QUANTILE = 0.25
_BARRIER_ZONE_RISE = 2
_BARRIER_WAGE_RATIO = 2.0
BACHELOR_JOB_ZONE = 4
MAX_JOB_ZONE = 5
# A smaller rise in the median wage does not count as higher pay.
_HIGHER_PAY_RATIO = 1.05
# A speciality represents its family only if its score times this factor is the family's highest.
_SPECIALITY_DISCOUNT = 0.5


class MoveFilters(NamedTuple):
    """Conditions on a move: a higher median wage, a maximum rise in job zone, and whether barriers pass."""

    higher_pay: bool
    max_zone_rise: int | None
    allow_barriers: bool


class Qualifications(NamedTuple):
    """Whether each target needs a licence that a person lacks, and their highest preparation and wage."""

    needs_licence: np.ndarray
    preparation: np.ndarray
    wage: np.ndarray


class TransitionModel:
    """Move probabilities. All matrices are (source, target), and all vectors have one entry per occupation.

    Args:
        matrices: The matrices of a `CareerModel`.
        attributes: The result of `build_attributes`.
    """

    def __init__(self, matrices: Mapping[str, np.ndarray], attributes: pl.DataFrame) -> None:
        self._matrices = matrices
        self.learned_logits = matrices.get("learned", np.float32(0))
        self._licence_names = attributes["licence"]
        self._licence_ids = attributes["licence"].rank("dense").fill_null(0).to_numpy()
        self.is_licensed = self._licence_ids > 0
        self.wages = attributes["median_wage"].cast(pl.Float32).to_numpy()
        self._job_zones = attributes["job_zone"].cast(pl.Float32).to_numpy()
        self.preparation = attributes["preparation"].cast(pl.Float32).to_numpy()
        self._family_ids = attributes["family"].rank("dense").to_numpy()
        self.family_sizes = np.bincount(self._family_ids)[self._family_ids]
        self.is_speciality = (self.family_sizes > 1) & ~attributes["code"].str.ends_with(".00").to_numpy()
        self.is_residual = attributes["is_residual"].to_numpy()
        employment = attributes["employment"].cast(pl.Float32).to_numpy()
        has_employment = np.isfinite(employment).any()
        default_employment = np.nanquantile(employment, _MISSING_EMPLOYMENT_QUANTILE) if has_employment else 1
        self.employment = np.nan_to_num(employment, nan=default_employment).clip(min=1)

    @cached_property
    def similarity_logits(self) -> np.ndarray:
        """The terms of the logit that depend only on the similarity of the work."""
        return self.compute_similarity_logits(slice(None))

    def compute_similarity_logits(self, sources: np.ndarray | slice) -> np.ndarray:
        """Return the rows `sources` of `similarity_logits`."""
        profile = np.arcsinh(self._matrices["profile"][sources].astype(np.float32))
        if "distance" not in self._matrices:
            return _PROFILE_WEIGHT_WITHOUT_LINKS * profile
        distance = self._matrices["distance"][sources].astype(np.float32)
        return _PROFILE_WEIGHT_WITH_LINKS * profile + _DISTANCE_WEIGHT * distance

    @cached_property
    def is_move(self) -> np.ndarray:
        """Whether the two occupations are in different families."""
        return self._family_ids[:, None] != self._family_ids

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The expected fraction of a source's moves that go to the target's family."""
        log_wages = np.log(self.wages)
        default_log_wage = np.nanmedian(log_wages) if np.isfinite(log_wages).any() else 0
        log_wages = np.nan_to_num(log_wages, nan=default_log_wage)
        has_links = "distance" in self._matrices
        wage_gap_weight = _WAGE_GAP_WEIGHT_WITH_LINKS if has_links else _WAGE_GAP_WEIGHT_WITHOUT_LINKS
        logits = (
            self.similarity_logits
            + _LOG_EMPLOYMENT_WEIGHT * np.log(self.employment)
            + wage_gap_weight * abs(log_wages - log_wages[:, None])
        )
        logits += np.float32(_LICENCE_WEIGHT) * self.needs_licence + self.learned_logits
        return self.compute_family_softmax(logits)

    @cached_property
    def similarity_probabilities(self) -> np.ndarray:
        """Like `probabilities`, from `similarity_logits` alone."""
        return self.compute_family_softmax(self.similarity_logits)

    @cached_property
    def needs_licence(self) -> np.ndarray:
        """Whether the target needs a licence other than the source's."""
        return self.is_licensed & (self._licence_ids != self._licence_ids[:, None])

    @cached_property
    def has_barrier(self) -> np.ndarray:
        """Whether the move has a barrier, which `describe_barrier` names."""
        return self.find_barriers(
            Qualifications(self.needs_licence, self.preparation[:, None], self.wages[:, None])
        )

    def combine_qualifications(self, occupations: list[int], education: float = np.nan) -> Qualifications:
        """Return the qualifications of someone who has held `occupations`, and has `education`."""
        return Qualifications(
            needs_licence=self.is_licensed & ~np.isin(self._licence_ids, self._licence_ids[occupations]),
            preparation=np.fmax.reduce(self.preparation[occupations], initial=education),
            wage=np.fmax.reduce(self.wages[occupations], initial=np.nan),
        )

    def find_barriers(self, qualifications: Qualifications) -> np.ndarray:
        """Return whether each target has a barrier for someone with `qualifications`."""
        zone_rise = self.preparation - qualifications.preparation
        enters_top_zone = (zone_rise > 0) & (self.preparation == MAX_JOB_ZONE)
        has_wage_barrier = self.wages >= _BARRIER_WAGE_RATIO * qualifications.wage
        return (
            qualifications.needs_licence
            | (zone_rise >= _BARRIER_ZONE_RISE)
            | enters_top_zone
            | has_wage_barrier
        )

    def compute_family_softmax(self, logits: np.ndarray) -> np.ndarray:
        """Softmax over the other families, each of which counts once, with the mean odds of its members."""
        odds = np.exp(logits - logits.max(axis=1, keepdims=True)) * self.is_move
        totals = odds @ (1 / self.family_sizes).astype(np.float32)
        return odds / np.maximum(totals, 1e-30)[:, None]

    def apply_filters(self, sources: np.ndarray, targets: np.ndarray, filters: MoveFilters) -> np.ndarray:
        """Return whether each move passes `filters`. The index arrays `sources` and `targets` broadcast."""
        is_allowed = self.is_move[sources, targets] & self.compare_pay_and_zone(sources, targets, filters)
        return is_allowed if filters.allow_barriers else is_allowed & ~self.has_barrier[sources, targets]

    def compare_pay_and_zone(
        self, sources: np.ndarray, targets: np.ndarray, filters: MoveFilters
    ) -> np.ndarray:
        """Return whether each pair passes the filters on wage and job zone. The result broadcasts.

        Raises:
            MetierError: A filter needs wages or job zones that are unknown.
        """
        is_allowed = np.array(True)
        if filters.higher_pay:
            if np.isnan(self.wages[sources]).all() or np.isnan(self.wages[targets]).all():
                raise MetierError(
                    "`higher_pay` needs the occupation's pay, which is not known. Give `wages`."
                )
            is_allowed = is_allowed & (self.wages[targets] >= _HIGHER_PAY_RATIO * self.wages[sources])
        if filters.max_zone_rise is not None:
            if np.isnan(self._job_zones).all():
                raise MetierError(
                    "`max_zone_rise` needs job zones, which come with O*NET: metier taxonomy install onet"
                )
            zone_rise = self._job_zones[targets] - self._job_zones[sources]
            is_allowed = is_allowed & (zone_rise <= filters.max_zone_rise)
        return is_allowed

    def select_best_per_family(self, scores: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
        """Return the index of one allowed occupation of each family, by descending score."""
        order = np.argsort(-scores * np.where(self.is_speciality, _SPECIALITY_DISCOUNT, 1), kind="stable")
        order = order[is_allowed[order]]
        selected = order[np.unique(self._family_ids[order], return_index=True)[1]]
        return selected[np.argsort(-scores[selected], kind="stable")]

    def describe_barrier(self, qualifications: Qualifications, target: int) -> str | None:
        """Return the barriers to the occupation at the index `target` as text, or None if there are none."""
        if not self.find_barriers(qualifications)[target]:
            return None
        zone_rise = self.preparation[target] - qualifications.preparation
        barriers = []
        if qualifications.needs_licence[target]:
            barriers.append(f"usually needs {self._licence_names[target]}")
        if zone_rise > 0 and self.preparation[target] == MAX_JOB_ZONE:
            barriers.append("usually needs a graduate degree")
        elif zone_rise >= _BARRIER_ZONE_RISE and np.isnan(self._job_zones[target]):
            needs_degree = self.preparation[target] == BACHELOR_JOB_ZONE
            barriers.append(f"usually needs {'a degree' if needs_degree else 'vocational training'}")
        elif zone_rise >= _BARRIER_ZONE_RISE:
            barriers.append(f"{zone_rise:.0f} job zones more preparation")
        return "; ".join(barriers) or "pays twice as much or more, which suggests long training or experience"
