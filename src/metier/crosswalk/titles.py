"""Use of a row's job title to choose among a code's targets, to refine a target, and to check a link."""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from metier.crosswalk.code_system import CodeSystem, load_builtin_soc
from metier.crosswalk.link_table import normalize_weights
from metier.crosswalk.refinement import RefinementScopes
from metier.errors import MetierError
from metier.taxonomy.taxonomy import Taxonomy

if TYPE_CHECKING:
    from metier.coding.coder import Coder

MIN_CONFIDENCE = 0.8
# Probability mass spread equally over the candidates before they are renormalised. Without it, a title
# that matches no candidate would give a high confidence to the least unlikely one.
_SMOOTHING_MASS = 0.02
# A title contradicts a link only if it gives the link's target a probability below this.
_MAX_CONTRADICTED_PROBABILITY = 0.1
_MAX_CACHED_CODERS = 4
_CHOICE_SCHEMA = pl.Schema(
    {"value": pl.String(), "job_title": pl.String(), "choice": pl.String(), "probability": pl.Float64()}
)


class TitleDisambiguator:
    """Scores job titles against the target codes of a crosswalk.

    Args:
        target: The side converted to.
        candidates: A row for each `target` of each ambiguous `value`, with the rolled-up `code`.

    Raises:
        MetierError: `target` has neither titles nor a taxonomy.
    """

    def __init__(self, target: CodeSystem, candidates: pl.DataFrame) -> None:
        if target.reference_taxonomy is None and not any(target.titles.values()):
            raise MetierError(
                f"`title` needs the titles of {target.name}, and the crosswalk has none. "
                "Set `taxonomy` to its taxonomy."
            )
        self._target = target
        self._taxonomy = target.scoring_taxonomy
        self._candidates = candidates

    def choose_codes(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the likeliest candidate of each row as `choice`, with its `probability`.

        Args:
            rows: Distinct pairs of `value` and `job_title`. Those whose title is underspecified are dropped.
        """
        if rows.is_empty():
            return pl.DataFrame(schema=_CHOICE_SCHEMA)
        rows = rows.filter(pl.col("value").is_in(list(self._targets_by_value))).with_row_index("row")
        targets = [self._targets_by_value[value] for value in rows["value"].to_list()]
        probabilities = np.concatenate([[], *self._coder.probabilities(rows["job_title"].to_list(), targets)])
        scores = rows.with_columns(words=_extract_words(pl.col("job_title")))
        scores = scores.join(self._scorable_candidates, on="value", maintain_order="left_right")
        scores = scores.with_columns(probability=pl.Series(probabilities, dtype=pl.Float64))
        if self._target.is_soc and not self._target.official_taxonomy:
            scores = self._average_with_soc_model(scores)
        probability = pl.col("probability")
        smoothed = probability + _SMOOTHING_MASS / pl.col("candidate_count")
        scores = scores.with_columns(smoothed / (probability.sum().over("row") + _SMOOTHING_MASS))
        code_scores = scores.group_by("row", choice="code").agg(probability.sum())
        best_codes = code_scores.sort("row", "probability", "choice").unique("row", keep="last")
        rows = rows.join(best_codes, on="row").join(_find_underspecified_rows(scores), on="row", how="anti")
        return rows.select(_CHOICE_SCHEMA.names())

    def refine_codes(
        self, rows: pl.DataFrame, scopes: RefinementScopes, min_confidence: float
    ) -> pl.DataFrame:
        """Return the `rows` whose title has a code in their value's scope, as `choice` with `probability`.

        Args:
            rows: Distinct pairs of `value` and `job_title`.
            scopes: The finer codes of each value. The result has the `group` that contains the choice.
            min_confidence: The confidence that the title's code must reach among all codes of its level.
        """
        rows = rows.with_row_index("row").join(scopes.values, on="value")
        if rows.is_empty():
            return pl.DataFrame(schema={**_CHOICE_SCHEMA, "group": pl.String()})
        answer_rows = []
        for (depth,), titles in rows.select("depth", "job_title").unique().group_by("depth"):
            answers = self._coder.code(titles["job_title"].to_list(), level=depth + 1)
            answer_rows += [
                (title, depth, answer.code, answer.confidence)
                for title, answer in zip(titles["job_title"], answers, strict=True)
                if answer.code and answer.confidence >= min_confidence
            ]
        schema = {"job_title": pl.String, "depth": pl.Int32, "choice": pl.String, "probability": pl.Float64}
        rows = rows.join(pl.DataFrame(answer_rows, schema, orient="row"), on=["job_title", "depth"])
        rows = rows.join(scopes.members, on=["scope", "choice"], how="semi")
        member_words = self._taxonomy.nodes.select("code", target_words=_extract_words(pl.col("title")))
        pairs = rows.select("row", "scope", words=_extract_words(pl.col("job_title")))
        pairs = pairs.join(
            scopes.members.rename({"choice": "code"}).join(member_words, on="code"), on="scope"
        )
        rows = rows.join(_find_underspecified_rows(pairs), on="row", how="anti")
        rows = rows.sort("row", "depth", "group").unique("row", keep="last")
        return rows.select(*_CHOICE_SCHEMA.names(), "group")

    def find_contradictions(self, pairs: pl.DataFrame, min_confidence: float) -> pl.DataFrame:
        """Return the distinct `job_title` and `code` pairs in which the title names another occupation.

        Args:
            pairs: Each `job_title` with its link's rolled-up target in `code`.
            min_confidence: The confidence that the title's own code must reach. It is added as `title_code`.
        """
        schema = dict.fromkeys(("job_title", "code", "title_code"), pl.String)
        is_scorable = pl.col("code").is_in(self._taxonomy.nodes["code"].implode())
        pairs = pairs.select("job_title", "code").filter(is_scorable).unique()
        if pairs.is_empty():
            return pl.DataFrame(schema=schema)
        titles, codes = pairs["job_title"].to_list(), pairs["code"].to_list()
        probabilities = self._coder.probabilities(titles, [[code] for code in codes])
        answers = self._coder.code(titles)
        rows = [
            (title, code, answer.code)
            for title, code, answer, (probability,) in zip(titles, codes, answers, probabilities, strict=True)
            if answer.code
            and answer.confidence >= min_confidence
            and probability < _MAX_CONTRADICTED_PROBABILITY
        ]
        return pl.DataFrame(rows, schema, orient="row")

    def _average_with_soc_model(self, scores: pl.DataFrame) -> pl.DataFrame:
        """Average each `probability` of an earlier SOC's `target` with that of its SOC 2018 equivalent.

        A model of the crosswalk's titles knows one title per code, and the built-in model knows many.
        Targets that have the same equivalent share its probability in proportion to their own.
        """
        scores = scores.with_columns(
            equivalent=pl.col("target").replace_strict(
                self._soc_equivalents, default=None, return_dtype=pl.String
            )
        )
        queries = scores.drop_nulls("equivalent").group_by("job_title").agg(pl.col("equivalent").unique())
        results = _load_coder(None).probabilities(
            queries["job_title"].to_list(), queries["equivalent"].to_list()
        )
        soc_scores = queries.explode("equivalent").with_columns(
            soc_probability=pl.Series(np.concatenate([[], *results]), dtype=pl.Float64)
        )
        scores = scores.join(soc_scores, on=["job_title", "equivalent"], how="left", maintain_order="left")
        share = normalize_weights(pl.col("probability"), "equivalent_group")
        soc_probability = pl.col("soc_probability").fill_null(0) * share
        scores = scores.with_columns(equivalent_group=pl.struct("row", "equivalent"))
        return scores.with_columns(probability=(pl.col("probability") + soc_probability) / 2)

    @cached_property
    def _soc_equivalents(self) -> dict[str, str | None]:
        """The SOC 2018 code of each target: the same code if it still exists, or else that of its title."""
        soc = load_builtin_soc()
        changed_titles = {code: title for code, title in self._target.titles.items() if code not in soc}
        answers = _load_coder(None).code(list(changed_titles.values()))
        equivalents: dict[str, str | None] = {code: code for code in self._target.titles}
        return equivalents | {code: answer.code for code, answer in zip(changed_titles, answers, strict=True)}

    @property
    def _coder(self) -> Coder:
        is_builtin = self._target.official_taxonomy and self._taxonomy.name == "soc"
        return _load_coder(None if is_builtin else self._taxonomy)

    @cached_property
    def _scorable_candidates(self) -> pl.DataFrame:
        """The candidates in the coder's taxonomy, with `candidate_count` and `target_words`."""
        candidates = self._candidates.with_columns(candidate_count=pl.len().over("value"))
        candidates = candidates.filter(pl.col("target").is_in(self._taxonomy.nodes["code"].implode()))
        words = self._target.labels.select(target="code", target_words=_extract_words(pl.col("title")))
        return candidates.join(words, on="target", maintain_order="left")

    @cached_property
    def _targets_by_value(self) -> dict[str, list[str]]:
        targets = defaultdict(list)
        for value, target in self._scorable_candidates.select("value", "target").iter_rows():
            targets[value].append(target)
        return targets


@lru_cache(maxsize=_MAX_CACHED_CODERS)
def _load_coder(taxonomy: Taxonomy | None) -> Coder:
    """Return the coder of `taxonomy`, or the SOC model. A server converts each batch with the same ones."""
    from metier.coding.coder import Coder

    return Coder.load(taxonomy=taxonomy)


def _extract_words(title: pl.Expr) -> pl.Expr:
    """Return the distinct lower-case words of `title`, without a final "s"."""
    return title.str.to_lowercase().str.replace_all(r"s\b", "").str.extract_all(r"\w+").list.unique()


def _find_underspecified_rows(scores: pl.DataFrame) -> pl.DataFrame:
    """Return the rows whose title's words are a proper subset of several candidates' titles.

    For "special education teacher", the coder prefers the commonest kind, which the title does not state.
    """
    subsets = scores.filter(pl.col("words").list.set_difference("target_words").list.len() == 0)
    is_equal = pl.col("words").list.len() == pl.col("target_words").list.len()
    rows = subsets.group_by("row").agg(code_count=pl.col("code").n_unique(), has_equal_title=is_equal.any())
    return rows.filter(pl.col("code_count") > 1, ~pl.col("has_equal_title"))
