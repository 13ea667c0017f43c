"""The Python interface to career moves. Training and evaluation are imported on use, for a fast start."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from metier import storage
from metier.cache import load_or_build
from metier.careers.advice import MoveAdvisor
from metier.careers.attributes import (
    build_attributes,
    build_pair_columns,
    build_statistic_columns,
    has_soc_levels,
)
from metier.careers.config import DEFAULT_MIN_RATING, CareerConfig
from metier.careers.graph import IS_RELATED
from metier.careers.model import FORMAT_VERSION, CareerModel
from metier.careers.profiles import ProfileIndex
from metier.careers.ranks import SCORE_DIGITS
from metier.careers.resolver import OccupationMatch, OccupationResolver
from metier.careers.transition_model import MoveFilters, TransitionModel
from metier.errors import MetierError, format_items
from metier.numeric.top_k import select_top_k
from metier.progress import Progress, ignore_progress
from metier.taxonomy.relations import Relation
from metier.taxonomy.taxonomy import Taxonomy

if TYPE_CHECKING:
    from metier.careers.evaluation import CareerEvaluation
    from metier.careers.job_coding import JobCoder
    from metier.careers.lexicon import TitleLexicon
    from metier.careers.matcher import PersonMatcher
    from metier.careers.transitions import ObservedTransitions

# Part of the cache key. Increment it with any change to the results of training.
_TRAINING_VERSION = 1
# Without a ranker, a link's logit is this times the arcsinh of the profile similarity.
_PROFILE_LOGIT_SCALE = 2


class Careers:
    """Suggests moves between occupations. Create one with `Careers.load` or `Careers.train`.

    An occupation is given as a code, a URI or free text. Tables are returned as Polars frames.

    Attributes:
        model: The trained matrices.
        taxonomy: The model's taxonomy.
        occupations: The result of `build_attributes`: one row per occupation.
    """

    def __init__(self, model: CareerModel, wages: pl.DataFrame | None = None) -> None:
        self.model = model
        self.taxonomy = model.taxonomy
        self.occupations = build_attributes(model.taxonomy, model.codes, wages)
        self._wages = wages
        self._transition_model = TransitionModel(model.matrices, self.occupations)
        self._advisor = MoveAdvisor(self._transition_model, self.occupations, has_soc_levels(model.taxonomy))
        self._resolver = OccupationResolver(model.taxonomy, self.occupations)

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        *,
        taxonomy: str | Path | Taxonomy | None = None,
        tell: Callable[[str], None] | None = None,
    ) -> Careers:
        """Load a saved model, or the cached default model of a taxonomy, training it if necessary.

        Args:
            model: The path of a saved model.
            taxonomy: The taxonomy, if there is no `model`; `soc` by default.
            tell: Called with a message before training starts.
        """
        if model is not None and taxonomy is not None:
            raise MetierError("A model contains its own taxonomy. Give `model` or `taxonomy`, not both.")
        if model is not None:
            return cls(CareerModel.load(Path(model).expanduser()))
        return cls(_load_or_train_model(Taxonomy.load("soc" if taxonomy is None else taxonomy), tell))

    @classmethod
    def train(
        cls,
        taxonomy: str | Path | Taxonomy,
        *,
        split: Any = None,
        preset: str | None = "fast",
        min_rating: float = DEFAULT_MIN_RATING,
        seed: int = 0,
        progress: Progress | None = None,
        **tucker: Any,
    ) -> Careers:
        """Train a model on the relations of `taxonomy`.

        Args:
            taxonomy: A taxonomy, or its name or path.
            split: A file or frame of related pairs with `source`, `target` and `split`.
            preset: TuckER's settings: "fast", "article", or None to train only the ranker.
            min_rating: The minimum importance x level / 25 at which a rated element is in the graph.
            seed: Seed of the split and of training.
            progress: Called after each of TuckER's epochs with the stage and the fraction of `epochs` done.
            **tucker: Fields of `TuckerConfig` that override the preset.
        """
        from metier.careers.training import train_model

        config = CareerConfig.from_preset(preset, min_rating, seed, **tucker)
        return cls(train_model(Taxonomy.load(taxonomy), config, split, progress or ignore_progress))

    def __repr__(self) -> str:
        return (
            f"<Careers {self.taxonomy.name} {self.taxonomy.release}: {len(self.model.codes):,} occupations>"
        )

    def save(self, path: str | Path) -> None:
        """Write the model to the file `path`, without the wages from `with_wages`."""
        self.model.save(Path(path).expanduser())

    @property
    def basis(self) -> str:
        """A sentence that names the data behind the rankings."""
        name = f"{self.taxonomy.name} {self.taxonomy.release}"
        suffix = " Observed moves adjust it." if self.model.learned_origins else ""
        if "links" in self.model.matrices:
            return f"The ranking uses the profiles and related occupations of {name}.{suffix}"
        kind = "keywords" if self.taxonomy.name == "soc" else "profiles"
        return f"{name} has no related occupations to learn from, so the ranking uses its {kind}.{suffix}"

    def with_wages(self, wages: Any, *, area: str | None = None) -> Careers:
        """Return a copy that takes its wages and employment from `wages`.

        Args:
            wages: A BLS OEWS file, or a file or frame with `code`, `employment` and `median_wage`.
            area: The area to select, if `wages` has several.
        """
        from metier.careers.wages import read_wages

        return Careers(self.model, read_wages(wages, self.taxonomy, area))

    def learn(self, transitions: Any = None, *, histories: Any = None, **reading: Any) -> Careers:
        """Return a copy that is fitted to observed moves, in place of any that were learned before.

        Args:
            transitions: A file or frame with `origin`, `destination` and optionally a count.
            histories: A file or frame with a row for each job of a person, as in `match`. It teaches how
                earlier jobs and education bear on the next job, and gives the moves if `transitions` is None.
            **reading: `mapping`, `origins`, `count` and `decimal`, as in `TransitionSource`.
        """
        from metier.careers.histories import read_histories
        from metier.careers.learning import code_sequences, fit_histories, fit_transitions

        if transitions is None and histories is None:
            raise MetierError("There is nothing to learn from. Give `transitions`, `histories` or both.")
        if histories is None:
            model = fit_transitions(
                self.model, self.occupations, self._read_transitions(transitions, reading)
            )
            return Careers(model, self._wages)
        observed = None if transitions is None else self._read_transitions(transitions, reading)
        people, _ = read_histories(histories)
        sequences = code_sequences(people, self._job_coder)
        return Careers(fit_histories(self.model, self.occupations, observed, people, sequences), self._wages)

    def find(self, occupation: str) -> OccupationMatch:
        """Return the occupation that a code, URI or free text names, or raise `MetierError`."""
        return self._resolver.resolve(occupation)

    def select_source(self, *occupations: str) -> Careers:
        """Return the `Careers` that answers for `occupations`: this one, if it has a profile of each.

        O*NET has no profiles of military and "All Other" codes. The built-in `soc` answers for those.
        """
        has_profiles = all(self.find(occupation).code in self.model.codes for occupation in occupations)
        return self if has_profiles else self._builtin_careers

    def profile(self, occupation: str) -> pl.DataFrame:
        """Return the `kind`, `label`, `importance` and `level` of each requirement of `occupation`."""
        code = self.find(occupation).code
        table = self.select_source(code)._profile_index.get_table(code).filter("is_required")
        table = table.sort("kind", -pl.col("importance"), maintain_order=True)
        return table.select("kind", "label", "importance", "level")

    def graph(self, occupation: str | None = None) -> pl.DataFrame:
        """Return the triples with each target's `label`: all, or those of `occupation` and its tasks."""
        triples = self.model.graph.triples
        title = pl.col("target").replace_strict(self.model.codes, self.occupations["title"], default=None)
        if occupation is not None:
            code = self.find(occupation).code
            if (source := self.select_source(code)) is not self:
                return source.graph(code)
            tasks = triples.filter(source=code, relation=Relation.TASK.value)["target"]
            triples = triples.filter(pl.col("source").is_in([code, *tasks]))
        return triples.with_columns(label=pl.when(IS_RELATED).then(title).otherwise("label"))

    def moves(
        self,
        occupation: str,
        *,
        top: int = 10,
        into: bool = False,
        by: str = "advice",
        higher_pay: bool = False,
        max_zone_rise: int | None = None,
        barriers: bool = True,
    ) -> pl.DataFrame:
        """Return the best moves from `occupation`, with the columns in docs/careers.md.

        Args:
            occupation: The source, or the target if `into`.
            top: The maximum number of moves.
            into: Whether to rank sources instead of targets.
            by: "advice" for reachable moves that keep or raise the median wage, "likelihood" to forecast the
                moves that people make, or "similarity" to ignore employment, wages and licences.
            higher_pay: Whether to keep only moves to a median wage that is at least 5% higher.
            max_zone_rise: The maximum increase in job zone.
            barriers: Whether to keep moves that have a barrier.
        """
        if by not in ("advice", "likelihood", "similarity"):
            raise MetierError(f'`by` must be "advice", "likelihood" or "similarity", got "{by}".')
        _check_top(top)
        code = self.find(occupation).code
        filters = MoveFilters(higher_pay, max_zone_rise, barriers)
        return self.select_source(code)._rank_moves(code, top, into, by, filters)

    def path(
        self,
        start: str,
        end: str,
        *,
        higher_pay: bool = False,
        max_zone_rise: int | None = None,
        barriers: bool = True,
    ) -> pl.DataFrame:
        """Return a row for each step of the lowest-cost path from `start` to `end`.

        No occupation on the path needs more preparation than `end`. The filters are those of `moves`,
        and apply to each step.

        Raises:
            MetierError: No path passes the filters, or both occupations are in one family.
        """
        codes = [self.find(occupation).code for occupation in (start, end)]
        if (source := self.select_source(*codes)) is not self:
            return source.path(*codes, higher_pay=higher_pay, max_zone_rise=max_zone_rise, barriers=barriers)
        model = self._transition_model
        start_index, end_index = map(self.model.codes.index, codes)
        start_title, end_title = self.occupations["title"].gather([start_index, end_index])
        if not model.is_move[start_index, end_index]:
            raise MetierError(f"{start_title} and {end_title} count as one occupation.")
        filters = MoveFilters(higher_pay, max_zone_rise, barriers)
        path = np.array(self._advisor.find_path(start_index, end_index, filters))
        if not len(path):
            raise MetierError(f"Within these limits, no small steps lead from {start_title} to {end_title}.")
        sources, targets = path[:-1], path[1:]
        table = self._build_move_table(sources, targets, model.similarity_probabilities[sources, targets])
        return table.rename({"rank": "step"})

    def match(
        self,
        source: Any,
        *,
        top: int = 10,
        higher_pay: bool = False,
        max_zone_rise: int | None = None,
        barriers: bool = True,
        person: str | None = None,
        title: str | None = None,
        description: str | None = None,
        skills: str | None = None,
        tell: Callable[[str], None] | None = None,
        **reading: Any,
    ) -> pl.DataFrame:
        """Return the occupations that fit each person, with the columns in docs/careers.md.

        Nothing of `source` is stored or sent. Names, gender and age are removed before it is scored.

        Args:
            source: The text of a résumé or of a list of skills; a list of skills; a table with a row for
                each job of a person, oldest first; or the `Path` of a file with one of these. A string is
                never taken for a path.
            top: The maximum number of occupations per person.
            higher_pay: As in `moves`, from the person's latest job or else from their best match.
            max_zone_rise: Likewise.
            barriers: Whether to keep occupations that have a barrier for the person.
            person: A table's column that tells people apart. This and the next three are inferred if None.
            title: Its column of job titles or codes.
            description: Its column of duties.
            skills: Its column of skills.
            tell: Called with each assumption about the input.
            **reading: A file's `encoding`, `separator`, `sheet` and `header_row`.

        Raises:
            MetierError: `source` is unreadable, or states no job or skill.
        """
        from metier.careers.histories import HistoryColumns
        from metier.careers.match_input import read_people
        from metier.tables import ReadOptions

        _check_top(top)
        columns = HistoryColumns(person, title, description, skills)
        people, notes = read_people(source, columns, ReadOptions(**reading), lambda: self._lexicon)
        matches, unrecognized_ids = self._matcher.match_people(
            people, top, MoveFilters(higher_pay, max_zone_rise, barriers)
        )
        if len(unrecognized_ids) == len(people):
            raise MetierError(
                f"The input states no job title, duty or skill that {self.taxonomy.name} has. Add some, or "
                "choose a `taxonomy` in its language."
            )
        if unrecognized_ids:
            notes.append(f"No job title, duty or skill was recognised for: {format_items(unrecognized_ids)}.")
        if tell:
            for note in notes:
                tell(note)
        return matches

    def links(self, *, top: int = 10) -> pl.DataFrame:
        """Return each source's `top` likeliest pairs that the model does not know, by descending `score`.

        A source's scores sum to 1 over its unknown pairs, so that no source dominates the table.
        """
        from scipy.special import softmax

        from metier.careers.similarity import compute_jaccard

        _check_top(top)
        logits = self.model.matrices.get("links")
        if logits is None:
            logits = _PROFILE_LOGIT_SCALE * np.arcsinh(self.model.matrices["profile"].astype(np.float32))
        is_candidate = ~self.model.graph.related & ~np.eye(len(logits), dtype=bool)
        # Finite, so that the softmax of a row without candidates is defined.
        logits = np.where(is_candidate, logits, -1e9)
        top_targets = select_top_k(logits, top)
        sources, ranks = np.nonzero(np.take_along_axis(is_candidate, top_targets, axis=1))
        targets = top_targets[sources, ranks]
        return (
            build_pair_columns(self.occupations, sources, targets)
            .with_columns(
                rank=ranks + 1,
                score=softmax(logits, axis=1)[sources, targets].astype(float),
                jaccard=compute_jaccard(self.model.graph)[sources, targets].astype(float).round(SCORE_DIGITS),
            )
            .sort(-pl.col("score"), "source_code", "rank")
            .with_columns(pl.col("score").round_sig_figs(SCORE_DIGITS))
        )

    def evaluate(
        self, transitions: Any = None, *, histories: Any = None, split: str = "test", **reading: Any
    ) -> CareerEvaluation:
        """Return the metrics on the held-out related pairs, and on observed moves and histories if given.

        Args:
            transitions: Observed moves, as in `learn`.
            histories: Work histories, as in `learn`, of people that the model has not learned from.
            split: "test" or "validation".
            **reading: As in `learn`.
        """
        from metier.careers.evaluation import evaluate_model
        from metier.careers.histories import read_histories
        from metier.careers.history_evaluation import evaluate_histories

        if split not in ("test", "validation"):
            raise MetierError(f'`split` must be "test" or "validation", got "{split}".')
        observed = None if transitions is None else self._read_transitions(transitions, reading)
        evaluation = evaluate_model(self.model, self.occupations, observed, split)
        if histories is not None:
            people, notes = read_histories(histories)
            metrics = evaluate_histories(people, self._job_coder, self._matcher, self._transition_model)
            return replace(evaluation, histories=metrics, notes=evaluation.notes + notes)
        if not (evaluation.links or evaluation.moves):
            raise MetierError(
                f"This model of {self.taxonomy.name} has no {split} pairs. Give `transitions` or `histories`."
            )
        return evaluation

    @cached_property
    def _job_coder(self) -> JobCoder:
        from metier.careers.job_coding import JobCoder

        return JobCoder(self.taxonomy, self.model.codes, self._resolver)

    @cached_property
    def _matcher(self) -> PersonMatcher:
        from metier.careers.matcher import PersonMatcher

        return PersonMatcher(
            self.model, self.occupations, self._transition_model, self._advisor, self._job_coder
        )

    @cached_property
    def _lexicon(self) -> TitleLexicon:
        from metier.careers.lexicon import TitleLexicon

        return TitleLexicon(self.taxonomy)

    @cached_property
    def _profile_index(self) -> ProfileIndex:
        return ProfileIndex(self.taxonomy, self.model.settings["min_rating"])

    @cached_property
    def _builtin_careers(self) -> Careers:
        return Careers(_load_or_train_model(Taxonomy.load("soc"), None), self._wages)

    def _rank_moves(self, code: str, top: int, into: bool, by: str, filters: MoveFilters) -> pl.DataFrame:
        model = self._transition_model
        all_indices = np.arange(len(self.model.codes))
        query_indices = np.full_like(all_indices, self.model.codes.index(code))
        sources, targets = (all_indices, query_indices) if into else (query_indices, all_indices)
        is_allowed = model.apply_filters(sources, targets, filters)
        if by == "advice":
            scores = self._advisor.scores[sources, targets]
            is_allowed &= self._advisor.is_recommended[sources, targets]
        elif by == "likelihood":
            scores = model.probabilities[sources, targets]
        else:
            scores = model.similarity_probabilities[sources, targets]
        if into:
            if by != "similarity":
                # A small occupation supplies few movers, however high its transition probability.
                scores = scores * np.sqrt(model.employment)
            scores = scores / max((scores / model.family_sizes).sum(), 1e-30)
        selected = model.select_best_per_family(scores, is_allowed & ~model.is_residual)[:top]
        return self._build_move_table(sources[selected], targets[selected], scores[selected])

    def _read_transitions(self, transitions: Any, options: dict[str, Any]) -> ObservedTransitions:
        from metier.careers.transitions import TransitionSource, read_transitions

        return read_transitions(TransitionSource(transitions, **options), self.taxonomy, self.model.codes)

    def _find_shared_group(self, source: int, target: int) -> str | None:
        """Return the title of the lowest common ancestor of two occupations, if they have one."""
        node_indices = [self.taxonomy.get_node_index(self.model.codes[index]) for index in (source, target)]
        ancestor_pairs = self.taxonomy.ancestors[:, node_indices].tolist()
        common_ancestors = [first for first, second in ancestor_pairs if first == second]
        return self.taxonomy.nodes["title"][common_ancestors[-1]] if common_ancestors else None

    def _build_move_table(self, sources: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> pl.DataFrame:
        pairs = list(zip(sources.tolist(), targets.tolist(), strict=True))
        profiles = self._profile_index
        elements = {index: profiles.list_elements(self.model.codes[index]) for index in {*sources, *targets}}
        groups = [self._find_shared_group(*pair) for pair in pairs]
        reasons = [
            profiles.explain_move(elements[source], elements[target], shares_group=group is not None)
            for (source, target), group in zip(pairs, groups, strict=True)
        ]
        model = self._transition_model
        barriers = [
            model.describe_barrier(model.combine_qualifications([source]), target) for source, target in pairs
        ]
        label_list = pl.List(pl.String)
        return build_pair_columns(self.occupations, sources, targets).with_columns(
            pl.Series("rank", range(1, len(pairs) + 1), pl.Int64),
            pl.Series("score", scores.astype(float)).round_sig_figs(SCORE_DIGITS),
            pl.Series("barrier", barriers, pl.String),
            *build_statistic_columns(self.occupations, sources, targets),
            pl.Series("shared_skills", [reason.shared_skills for reason in reasons], label_list),
            pl.Series("shared_activities", [reason.shared_activities for reason in reasons], label_list),
            pl.Series("to_learn", [reason.to_learn for reason in reasons], label_list),
            pl.Series("shared_group", groups, pl.String),
        )


def _check_top(top: int) -> None:
    if top < 1:
        raise MetierError(f"`top` must be >= 1, got {top}.")


def _load_or_train_model(taxonomy: Taxonomy, on_message: Callable[[str], None] | None) -> CareerModel:
    """Return the cached model of `taxonomy` without TuckER, training it on first use."""
    # Row hashes are faster than the CSV text that `compute_digest` hashes, and every query computes this key.
    digest = hashlib.sha256(
        f"{FORMAT_VERSION} {_TRAINING_VERSION} {taxonomy.name} {taxonomy.release}".encode()
    )
    for table in (taxonomy.nodes, taxonomy.terms, taxonomy.relations):
        digest.update(table.hash_rows().sort().to_numpy().tobytes())
    prefix = re.sub(r"\W+", "-", taxonomy.name, flags=re.ASCII)[:40]
    path = storage.get_data_directory() / "careers" / f"{prefix}-{digest.hexdigest()[:16]}.zip"

    def train_default_model() -> CareerModel:
        from metier.careers.training import train_model

        if on_message:
            on_message(f"Comparing the occupations of {taxonomy.name}. This is done once.")
        return train_model(taxonomy, CareerConfig(tucker=None))

    return load_or_build(path, CareerModel.load, train_default_model, CareerModel.save)
