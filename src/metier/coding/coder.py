"""`Coder`, which assigns occupation codes to job text."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from metier.coding.answers import AnswerBuilder
from metier.coding.batches import deduplicate_jobs, group_by_title, map_chunks, raise_mmap_threshold
from metier.coding.context import compute_probabilities_in_context, has_unsupervised_context
from metier.coding.hierarchy import HierarchyProbabilities, build_levels
from metier.coding.inputs import JobColumns, build_jobs, is_single, is_table
from metier.coding.loading import load_model
from metier.coding.named_titles import NAMED_TITLE_RELIABILITY, restore_named_titles
from metier.coding.non_jobs import NonJobFilter
from metier.coding.official_index import OfficialIndex
from metier.coding.overrides import read_overrides, resolve_manual_decisions
from metier.coding.predictions import CodingOptions, Predictions, Status, select_predictions
from metier.errors import MetierError
from metier.metrics.calibration import Calibration
from metier.scorers.base import Scorer, Scores
from metier.scorers.model_file import Model
from metier.tables import append_columns, to_polars
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.jobs import Jobs

if TYPE_CHECKING:
    from metier.coding.explanation import Explanation


class Coder:
    """Codes job titles and postings. Create one with `Coder.load`. It is thread-safe.

    The public methods are `load`, `code`, `explain`, `probabilities` and `save`. The others serve Metier's
    own packages.
    """

    def __init__(self, model: Model, scorer: Scorer, overrides: Mapping[str, int] | None = None) -> None:
        """`overrides` maps a title key to a row index of the taxonomy's nodes."""
        self.model = model
        self.scorer = scorer
        self.taxonomy = model.taxonomy
        self._overrides = overrides or {}
        self._levels = build_levels(self.taxonomy)
        self._non_job_filter = NonJobFilter(self.taxonomy)
        self._official_index = OfficialIndex(self.taxonomy)
        self._answer_builder = AnswerBuilder(model)
        raise_mmap_threshold()

    def __repr__(self) -> str:
        return f"<Coder {self.model.name}>"

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        taxonomy: str | Path | Taxonomy | None = None,
        encoder: str | None = None,
        overrides: str | Path | Mapping[str, str] | Any = None,
    ) -> Coder:
        """Load the built-in SOC model, a saved model, or a model of a taxonomy.

        Args:
            model: Path of a saved model. It cannot be combined with `taxonomy` or `encoder`.
            taxonomy: A `Taxonomy`, or its name or path. "isco" is built in; others are fitted once.
            encoder: "static" (the default), or a transformer for the matcher: "english", "multilingual", a
                Hugging Face name or a directory.
            overrides: Fixed codes: a mapping from title to code, or a file or table with `title` and `code`.

        Raises:
            MetierError: If an argument has the wrong type, or a file is missing or invalid.
        """
        if not isinstance(taxonomy, str | PathLike | Taxonomy | None):
            raise MetierError(
                f"`taxonomy` must be a name, a path or a Taxonomy, got {type(taxonomy).__name__}. "
                "Save your table, and give its path."
            )
        if not isinstance(model, str | PathLike | None):
            raise MetierError(f"`model` must be the path of a saved model, got {type(model).__name__}.")
        if not isinstance(encoder, str | PathLike | None) and not hasattr(encoder, "encode"):
            raise MetierError(f"`encoder` must be a name or a directory, got {type(encoder).__name__}.")
        model_path = None if model is None else Path(model).expanduser()
        loaded_model, scorer = load_model(model_path, taxonomy, encoder)
        override_nodes = None if overrides is None else read_overrides(overrides, loaded_model.taxonomy)
        return cls(loaded_model, scorer, override_nodes)

    def save(self, path: str | Path) -> None:
        """Write the model to `path` as one file, without the overrides."""
        if not isinstance(path, str | PathLike):
            raise MetierError(f"`path` must be a string or a Path, got {type(path).__name__}.")
        self.model.save(Path(path).expanduser())

    def code(
        self,
        jobs: Any,
        *,
        title: str | None = None,
        description: Any = None,
        context: Any = None,
        level: str | int | None = None,
        top: int = 1,
        min_confidence: float | None = None,
        all_levels: bool = False,
        skill_level: bool = False,
    ) -> Any:
        """Assign a code to each job.

        Args:
            jobs: One title, a list or column of titles, or a pandas, Polars or Arrow table.
            title: For a table, the name of the title column. It is inferred by default.
            description: For a table, a column name. Otherwise one text, or one for each title.
            context: The industry or workplace, given like `description`.
            level: A level's name, or its number from 1 at the top. The default is the taxonomy's.
            top: Number of candidates for each job, including the answer.
            min_confidence: If given, the answer is the deepest node that reaches it, or none.
            all_levels: Whether to add the answer's code and confidence at every level.
            skill_level: Whether to add the answer's skill level. The taxonomy must be ISCO-08 or ESCO.

        Returns:
            An `Answer` for one title, a list of them for several, or the table with the answer columns.

        Raises:
            MetierError: If an option is invalid, or the title column is ambiguous.
        """
        options = CodingOptions(
            self.taxonomy.get_level_index(level), top, min_confidence, all_levels, skill_level
        )
        if is_single(jobs):
            predictions = self.predict(build_jobs([jobs], description, context), options)
            return self._answer_builder.build_records(predictions, skill_level=skill_level)[0]
        if not is_table(jobs):
            predictions = self.predict(build_jobs(jobs, description, context), options)
            return self._answer_builder.build_records(predictions, skill_level=skill_level)
        frame = to_polars(jobs)
        columns = JobColumns.find(frame, title, description, context)
        answers = self.predict_columns(columns.extract_jobs(frame), options)
        if isinstance(jobs, pl.LazyFrame):
            return append_columns(frame, answers).lazy()
        return append_columns(jobs, answers)

    def explain(
        self,
        title: str,
        *,
        description: str | None = None,
        context: str | None = None,
        level: str | int | None = None,
    ) -> Explanation:
        """Return one job's answer, the effect of each word on it, and the most similar taxonomy titles.

        The parameters are those of `code`, for one title.
        """
        from metier.coding.explanation import CANDIDATE_COUNT, explain_answer

        if not is_single(title):
            raise MetierError(f"`title` must be a single text, got {type(title).__name__}.")
        job = build_jobs([title], description, context)
        options = CodingOptions(self.taxonomy.get_level_index(level), CANDIDATE_COUNT, all_levels=True)
        answer = self._answer_builder.build_records(self.predict(job, options))[0]
        return explain_answer(job, answer, self.taxonomy, self.compute_confidences)

    def probabilities(self, titles: Sequence[str], codes: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Return, for each title, the confidence in each of its own candidate codes.

        Args:
            titles: The job titles. One that is in the overrides has confidence 1 in its code.
            codes: One list of codes for each title. They may be of any level.

        Raises:
            MetierError: If the lengths differ, an argument is not a list, or a code is unknown.
        """
        if is_single(titles) or is_table(titles):
            raise MetierError(f"`titles` must be a list of texts, got {type(titles).__name__}.")
        code_lists: list[Any] = [codes] if is_single(codes) else list(codes)
        if any(map(is_single, code_lists)):
            raise MetierError("`codes` must hold one list of codes for each title, got a single value.")
        jobs = build_jobs(titles)
        if len(code_lists) != len(jobs):
            raise MetierError(
                f"`titles` and `codes` must have the same length, got {len(jobs):,} and {len(code_lists):,}."
            )
        return self.compute_confidences(jobs, code_lists)

    def with_calibration(self, calibration: Calibration) -> Coder:
        """Return a coder with `calibration`, and this one's scorer and overrides."""
        return self.with_model(replace(self.model, calibration=calibration), self.scorer)

    def with_model(self, model: Model, scorer: Scorer) -> Coder:
        """Return a coder of `model` with this one's overrides, whose codes must be in its taxonomy."""
        codes = self.taxonomy.nodes["code"].to_list()
        overrides = {key: model.taxonomy.get_node_index(codes[node]) for key, node in self._overrides.items()}
        return Coder(model, scorer, overrides)

    def predict_columns(self, jobs: Jobs, options: CodingOptions) -> pl.DataFrame:
        """Return the `occupation_*` columns for `jobs`."""
        return self._answer_builder.build_columns(
            self.predict(jobs, options), skill_level=options.skill_level
        )

    def predict_json(self, jobs: Jobs, options: CodingOptions) -> bytes:
        """Return the answers for `jobs` as a JSON array."""
        return self._answer_builder.build_json(self.predict(jobs, options), skill_level=options.skill_level)

    def predict(self, jobs: Jobs, options: CodingOptions) -> Predictions:
        """Return the predictions for any number of jobs. `jobs.manual_decisions` take precedence."""
        predictions = self._predict_deduplicated(jobs, options)
        if not jobs.manual_decisions:
            return predictions
        has_override = self.get_override_nodes(jobs) >= 0
        manual = resolve_manual_decisions(jobs.manual_decisions, self.taxonomy, has_override)
        if len(manual.rows):
            (statuses, nodes), indices = np.unique(
                [manual.statuses, manual.nodes], axis=1, return_inverse=True
            )
            placeholders, _ = self.compute_probabilities(Jobs([""] * len(nodes)))
            replacements = select_predictions(placeholders, statuses, nodes, self.taxonomy, options)
            for array, values in zip(predictions, replacements.take(indices), strict=True):
                array[manual.rows] = values
        return predictions

    def compute_confidences(self, jobs: Jobs, codes: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Return, for each job, an array with the confidence in each code of its list in `codes`."""

        def compute_chunk(chunk: Jobs, start: int) -> list[np.ndarray]:
            probabilities, statuses = self.compute_probabilities(chunk)
            confidences = np.zeros((self.taxonomy.nodes.height, len(chunk)))
            for level_index, level in enumerate(self._levels):
                confidences[level.nodes] = probabilities.get_level(level_index) * (statuses == Status.coded)
            overrides = self.get_override_nodes(chunk)
            for job in np.flatnonzero(overrides >= 0):
                confidences[:, job] = self._apply_override(confidences[:, job], overrides[job])
            return [
                confidences[list(map(self.taxonomy.get_node_index, job_codes)), job]
                for job, job_codes in enumerate(codes[start : start + len(chunk)])
            ]

        return list(chain.from_iterable(map_chunks(compute_chunk, jobs))) if len(jobs) else []

    def compute_probabilities(
        self, jobs: Jobs, scores: Scores | None = None
    ) -> tuple[HierarchyProbabilities, np.ndarray]:
        """Return the probabilities of one chunk of jobs, and their statuses: `coded` if a code is possible.

        Args:
            jobs: One chunk of jobs.
            scores: The result of `self.score(jobs)`, if the caller has it. Its logits may be overwritten.
        """
        given_titles = jobs.titles
        jobs, statuses = self.prepare_jobs(jobs)
        if scores is None:
            probabilities = self._compute_model_probabilities(jobs)
        else:
            probabilities = HierarchyProbabilities.from_scores(scores, self.model.calibration, self._levels)
        for job, occupations, fraction in self._official_index.iter_matches(jobs):
            probabilities.boost_occupations(job, occupations, fraction)
        if jobs.descriptions is not None:
            is_named = [
                bool(title and not given_title)
                for title, given_title in zip(jobs.titles, given_titles, strict=True)
            ]
            probabilities.scale[is_named] *= NAMED_TITLE_RELIABILITY
        statuses[(statuses == Status.coded) & probabilities.is_low_confidence()] = Status.no_match
        return probabilities, statuses

    def score(self, jobs: Jobs) -> Scores:
        """Return the scores of one chunk of jobs, before calibration, the official index and overrides."""
        jobs, _ = self.prepare_jobs(jobs)
        if jobs.contexts is None:
            return self.scorer.score(jobs)
        return self._compute_model_probabilities(jobs).to_scores(self.model.calibration.temperature)

    def get_override_nodes(self, jobs: Jobs) -> np.ndarray:
        """Return the node index that the overrides give each job's title, or -1."""
        if not self._overrides:
            return np.full(len(jobs), -1)
        return np.fromiter(map(self._overrides.get, jobs.title_keys, repeat(-1)), np.int64, len(jobs))

    def _predict_deduplicated(self, jobs: Jobs, options: CodingOptions) -> Predictions:
        def predict_chunk(chunk: Jobs, _start: int = 0) -> Predictions:
            probabilities, statuses = self.compute_probabilities(chunk)
            overrides = self.get_override_nodes(chunk)
            return select_predictions(probabilities, statuses, overrides, self.taxonomy, options)

        if not len(jobs):
            return predict_chunk(Jobs([""])).take(np.arange(0))
        if len(jobs) == 1:
            return predict_chunk(jobs)
        distinct_jobs, indices = deduplicate_jobs(jobs)
        if jobs.contexts is not None:
            # Within a chunk, a title is scored without its context only once.
            distinct_jobs, new_indices = group_by_title(distinct_jobs)
            indices = new_indices[indices]
        chunks = map_chunks(predict_chunk, distinct_jobs)
        return Predictions(*map(np.concatenate, zip(*chunks, strict=True))).take(indices)

    def _apply_override(self, confidences: np.ndarray, node: int) -> np.ndarray:
        """Return every node's confidence given that `node` is correct. Its descendants keep their ratios."""
        ancestors = self.taxonomy.ancestors
        is_descendant = ancestors[self.taxonomy.depths[node]] == node
        conditional = is_descendant * confidences / (confidences[node] or 1)
        conditional[ancestors[:, node]] = 1
        return conditional

    def prepare_jobs(self, jobs: Jobs) -> tuple[Jobs, np.ndarray]:
        """Return the jobs as the scorer should read them, and the statuses that their text determines."""
        return self._non_job_filter.filter_jobs(restore_named_titles(jobs, self._compute_top_confidences))

    def _compute_model_probabilities(self, jobs: Jobs) -> HierarchyProbabilities:
        calibration = self.model.calibration
        if jobs.contexts is None or not has_unsupervised_context(self.model):
            return HierarchyProbabilities.from_scores(self.scorer.score(jobs), calibration, self._levels)
        level_index = self.taxonomy.get_level_index(None)
        return compute_probabilities_in_context(self.scorer, jobs, calibration, self._levels, level_index)

    def _compute_top_confidences(self, jobs: Jobs) -> np.ndarray:
        probabilities, statuses = self.compute_probabilities(jobs)
        confidences = probabilities.get_level(self.taxonomy.get_level_index(None))
        return confidences.max(axis=0) * (statuses == Status.coded)
