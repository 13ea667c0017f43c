"""The server's models, taxonomies and crosswalks, by name. Paths never come from a request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from metier.careers.api import Careers
from metier.careers.wages import read_wages
from metier.coding.coder import Coder
from metier.crosswalk.crosswalk import Crosswalk
from metier.errors import MetierError, format_items
from metier.progress import show_progress
from metier.review.coded_file import get_learning_round
from metier.review.learning import get_model_path
from metier.review.records import ConflictError, NotFoundError, Review
from metier.review.store import ReviewStore
from metier.skills.extractor import SkillExtractor
from metier.taxonomy.registry import BUILTIN_NAMES, list_installed_names, read_installed_header
from metier.taxonomy.taxonomy import Taxonomy
from metier.text.sentences import SentenceEncoder

_BUILT_IN_MODEL_NAME = "soc"
# Followed by a review's ID, this names the model that was adapted to its decisions.
_ADAPTED_MODEL_PREFIX = "review:"


@dataclass(frozen=True)
class ModelSpec:
    """Picklable arguments of `Coder.load`, from which a worker process loads the same coder."""

    model: Path | None = None
    taxonomy: str | None = None
    encoder: str | None = None
    overrides: Path | None = None
    is_adapted: bool = False


class ModelInfo(NamedTuple):
    """What is known of a model without loading it. `identity` is None until it is loaded."""

    name: str
    identity: str | None
    levels: Sequence[str]
    default_level: str


def build_model_specs(
    models: Sequence[Path], taxonomies: Sequence[str], encoder: str | None, overrides: Path | None
) -> list[ModelSpec]:
    """Return one spec per model and taxonomy. The first is the default, and gets the `overrides`."""
    specs = [*map(ModelSpec, models), *(ModelSpec(taxonomy=name, encoder=encoder) for name in taxonomies)]
    default_spec, *other_specs = specs or [ModelSpec()]
    return [replace(default_spec, overrides=overrides), *other_specs]


def load_coder(spec: ModelSpec) -> Coder:
    """Return the coder of `spec`, from this process's cache if possible."""
    return _load_adapted_coder(spec) if spec.is_adapted else _load_fixed_coder(spec)


@cache
def _load_fixed_coder(spec: ModelSpec) -> Coder:
    return Coder.load(spec.model, taxonomy=spec.taxonomy, encoder=spec.encoder, overrides=spec.overrides)


# Each round of learning makes a new model, so only the most recently used are kept.
_load_adapted_coder = lru_cache(4)(_load_fixed_coder.__wrapped__)


@cache
def load_taxonomy(source: str | ModelSpec) -> Taxonomy:
    return load_coder(source).taxonomy if isinstance(source, ModelSpec) else Taxonomy.load(source)


class ResourceRegistry:
    """Resolves the names in requests.

    The constructor loads every file that an option names, so a bad option fails at start-up. The other
    built-in and installed taxonomies are loaded on first use.
    """

    def __init__(
        self,
        model_specs: Sequence[ModelSpec],
        crosswalk_paths: Sequence[Path],
        store: ReviewStore,
        *,
        encoder: str | None,
        careers_path: Path | None,
        wages_path: Path | None,
        area: str | None,
    ) -> None:
        if area and not wages_path:
            raise MetierError("--area selects rows of the --wages file, so it needs --wages too.")
        self._store = store
        self.encoder = encoder
        if encoder:
            SentenceEncoder.load(encoder)

        self._option_specs: dict[str, ModelSpec] = {}
        for spec in model_specs:
            coder = load_coder(spec)
            _register_resource(
                self._option_specs, spec.model.stem if spec.model else coder.taxonomy.name, spec
            )
            coder.code("warm up")
        self._option_specs.setdefault(_BUILT_IN_MODEL_NAME, ModelSpec())
        self._coders = {name: load_coder(spec) for name, spec in self._option_specs.items()}
        self._coder_locks: defaultdict[str, Lock] = defaultdict(Lock)
        self.default_model = next(iter(self._option_specs))

        self.crosswalk_paths: dict[str, Path] = {}
        self.get_crosswalk = lru_cache(32)(self._load_crosswalk)
        for path in crosswalk_paths:
            _register_resource(self.crosswalk_paths, path.stem, path)
            self.get_crosswalk((path.stem,), reverse=None, target=None, source=None, level=None)

        self._wages_path = wages_path
        self._area = area
        self.careers_model = careers_path.stem if careers_path else None
        saved_careers = Careers.load(careers_path) if careers_path else None
        self._validate_wages(saved_careers)
        # By taxonomy name, with "" for the default.
        self._careers = {"": self._apply_wages(saved_careers)} if saved_careers else {}
        self._careers_lock = Lock()
        self._skill_extractors: dict[str, SkillExtractor] = {}
        self._skill_extractors_lock = Lock()

    def list_model_specs(self) -> dict[str, ModelSpec]:
        """Return the options' models, then one for each other built-in or currently installed taxonomy."""
        names = [name for name in (*BUILTIN_NAMES, *list_installed_names()) if name not in self._option_specs]
        return self._option_specs | {name: ModelSpec(taxonomy=name) for name in names}

    def list_models(self) -> list[ModelInfo]:
        """Describe every model without loading any. A taxonomy whose file is damaged is omitted."""
        models = []
        for name in self.list_model_specs():
            if coder := self._coders.get(name):
                taxonomy = coder.taxonomy
                models.append(ModelInfo(name, coder.model.name, taxonomy.levels, taxonomy.default_level))
            else:
                with suppress(MetierError):
                    models.append(ModelInfo(name, None, *_read_levels(name)))
        return models

    def get_model_spec(self, name: str) -> ModelSpec:
        if not name.startswith(_ADAPTED_MODEL_PREFIX):
            return self._option_specs.get(name) or _get_resource(self.list_model_specs(), name, "model")
        review = self._store.get_ready_review(name.removeprefix(_ADAPTED_MODEL_PREFIX), "codes")
        round_number = get_learning_round(review)
        if not round_number:
            raise NotFoundError(f"{review.name} has no adapted model.")
        overrides = self._option_specs.get(review.settings["model"], ModelSpec()).overrides
        return ModelSpec(
            get_model_path(self._store, review, round_number), overrides=overrides, is_adapted=True
        )

    def get_loaded_coder(self, name: str | None) -> Coder | None:
        """Return a coder without blocking, or None if `get_coder` must be called."""
        return self._coders.get(name or self.default_model)

    def get_coder(self, name: str | None) -> Coder:
        """Return a coder. It is loaded once, even under concurrent requests."""
        name = name or self.default_model
        if name not in self._coders:
            spec = self.get_model_spec(name)
            with self._coder_locks[name]:
                if spec.is_adapted:
                    return load_coder(spec)
                self._coders[name] = load_coder(spec)
        return self._coders[name]

    def get_taxonomy_source(self, name: str) -> str | ModelSpec:
        """Return the argument of `load_taxonomy` for the taxonomy of the model `name`."""
        spec = self._option_specs.get(name) or _get_resource(self.list_model_specs(), name, "taxonomy")
        return spec.taxonomy or spec

    def get_taxonomy(self, name: str) -> Taxonomy:
        if name.startswith(_ADAPTED_MODEL_PREFIX):
            return self.get_coder(name).taxonomy
        return load_taxonomy(self.get_taxonomy_source(name))

    def get_careers(self, taxonomy_name: str | None) -> Careers:
        """Return the careers model for a taxonomy. It is built once, even under concurrent requests."""
        key = taxonomy_name or ""
        if key not in self._careers:
            taxonomy = self.get_taxonomy(key) if key else None
            with self._careers_lock, show_progress() as progress:
                if key not in self._careers:
                    careers = Careers.load(taxonomy=taxonomy, tell=lambda stage: progress(stage, 0))
                    self._careers[key] = self._apply_wages(careers)
        return self._careers[key]

    def get_skill_extractor(self, taxonomy_name: str | None) -> SkillExtractor:
        """Return the extractor of a taxonomy's skills. It is built once, even under concurrent requests."""
        name = taxonomy_name or self.default_model
        if name not in self._skill_extractors:
            source = self.get_taxonomy_source(name)
            # The path of ESCO's release has more skills and labels than its `Taxonomy`.
            taxonomy = source if isinstance(source, str) else load_taxonomy(source)
            with self._skill_extractors_lock, show_progress() as progress:
                if name not in self._skill_extractors:
                    self._skill_extractors[name] = SkillExtractor.load(taxonomy, progress=progress)
        return self._skill_extractors[name]

    def find_review_model(self, review: Review) -> str:
        """Return the name of the model that proposes codes in `review`: its adapted one, if any."""
        if get_learning_round(review):
            return _ADAPTED_MODEL_PREFIX + review.id
        return self.find_base_model(review)

    def find_base_model(self, review: Review) -> str:
        """Return the name of the model that coded `review`, or else of another with the same taxonomy."""
        summary = review.summary
        # An installed taxonomy is not among the loaded coders after a restart.
        for name in (review.settings["model"], summary["taxonomy"].partition(" ")[0]):
            with suppress(NotFoundError):
                if self.get_coder(name).model.name == summary["model"]:
                    return name
        compatible_names = [
            name
            for name, coder in list(self._coders.items())
            if f"{coder.taxonomy.name} {coder.taxonomy.release}" == summary["taxonomy"]
        ]
        if not compatible_names:
            raise ConflictError(
                f"{review.name} was coded to {summary['taxonomy']}. To review it, install that taxonomy, or "
                "start the server with that model. Its downloads still work."
            )
        return max(compatible_names, key=lambda name: self._coders[name].model.name == summary["model"])

    def _load_crosswalk(
        self,
        names: tuple[str, ...],
        *,
        reverse: bool | None,
        target: str | None,
        source: str | None,
        level: str | int | None,
    ) -> Crosswalk:
        return Crosswalk.load(
            *(_get_resource(self.crosswalk_paths, name, "crosswalk") for name in names),
            reverse=reverse,
            taxonomy=self.get_taxonomy(target) if target else None,
            source_taxonomy=self.get_taxonomy(source) if source else None,
            level=level,
        )

    def _apply_wages(self, careers: Careers) -> Careers:
        """Return `careers` with the wages file applied, or unchanged if the file has none of its codes."""
        if self._wages_path:
            with suppress(MetierError):
                return careers.with_wages(self._wages_path, area=self._area)
        return careers

    def _validate_wages(self, saved_careers: Careers | None) -> None:
        """Raise `MetierError` unless the wages file is valid for at least one taxonomy."""
        if not self._wages_path:
            return
        errors = []
        saved_taxonomies = [saved_careers.taxonomy] if saved_careers else []
        for taxonomy in chain(saved_taxonomies, map(self.get_taxonomy, self.list_model_specs())):
            try:
                read_wages(self._wages_path, taxonomy, self._area)
                return
            except MetierError as error:
                errors.append(str(error))
        raise MetierError("\n".join(dict.fromkeys(errors)))


@cache
def _read_levels(name: str) -> tuple[Sequence[str], str]:
    """Return the levels and the default level of an installed or built-in taxonomy."""
    if name in list_installed_names():
        header = read_installed_header(name)
        return header["levels"], header["default_level"]
    taxonomy = load_taxonomy(name)
    return taxonomy.levels, taxonomy.default_level


def _get_resource[T](resources: Mapping[str, T], name: str, kind: str) -> T:
    if name not in resources:
        raise NotFoundError(
            f'This server has no {kind} "{name}". It has: {format_items(resources, 20) or "none"}.'
        )
    return resources[name]


def _register_resource[T](resources: dict[str, T], name: str, value: T) -> None:
    if name in resources:
        raise MetierError(f'Two files would both be served as "{name}". Rename one.')
    resources[name] = value
