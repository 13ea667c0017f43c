"""The background jobs of reviews. Their arguments come from a review's settings, so a job can be retried."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from metier.errors import format_items
from metier.review import crosswalks
from metier.review.coded_file import code_upload
from metier.review.crosswalks import SIDES
from metier.review.learning import learn_from_decisions
from metier.review.records import JsonObject, NotFoundError, Review, ReviewKind
from metier.review.store import ReviewStore
from metier.taxonomy.taxonomy import Taxonomy
from metier.web.registry import ModelSpec, load_coder, load_taxonomy
from metier.web.services import Services
from metier.web.workers import Job


class AlignmentInputs(NamedTuple):
    """The resolved names of a crosswalk review. `upload_paths` has the uploaded ones, by upload ID."""

    sources: list[str | Path | ModelSpec]
    known_path: Path | None
    upload_paths: dict[str, Path]


def build_first_job(services: Services, kind: ReviewKind, settings: JsonObject) -> Job:
    """Return the job that fills a new review. Raise `NotFoundError` if `settings` has an unknown name."""
    if kind == "codes":
        return partial(_run_coding_job, spec=services.registry.get_model_spec(settings["model"]))
    return partial(_run_alignment_job, inputs=resolve_alignment_inputs(services, settings))


def build_learning_job(services: Services, review: Review) -> Job:
    registry = services.registry
    return partial(_run_learning_job, spec=registry.get_model_spec(registry.find_base_model(review)))


def resolve_alignment_inputs(services: Services, settings: JsonObject) -> AlignmentInputs:
    """Look up `source`, `target` and `known` in `settings`, each a registered name or an upload ID."""
    registry = services.registry
    upload_paths: dict[str, Path] = {}

    def resolve_upload(name: str, registered_names: Collection[str], kind: str) -> Path:
        try:
            return upload_paths.setdefault(name, services.store.uploads.get_path(name))
        except NotFoundError as error:
            available = format_items(registered_names, 20) or "none"
            raise NotFoundError(
                f'"{name}" is neither an upload nor a {kind} of this server, which has: {available}.'
            ) from error

    taxonomy_names = registry.list_model_specs()
    sources = [
        registry.get_taxonomy_source(name)
        if name in taxonomy_names
        else resolve_upload(name, taxonomy_names, "taxonomy")
        for name in (settings[side] for side in SIDES)
    ]
    known_path = None
    if known := settings.get("known"):
        crosswalk_paths = registry.crosswalk_paths
        known_path = crosswalk_paths.get(known) or resolve_upload(known, crosswalk_paths, "crosswalk")
    return AlignmentInputs(sources, known_path, upload_paths)


def _run_coding_job(store: ReviewStore, review: Review, spec: ModelSpec) -> None:
    store.report_progress(review.id, 0, "Loading the model")
    code_upload(store, review, load_coder(spec))


def _run_learning_job(store: ReviewStore, review: Review, spec: ModelSpec) -> None:
    store.report_progress(review.id, 0, "Loading the model")
    learn_from_decisions(store, review, load_coder(spec), adjust_prior=spec.model is None)


def _run_alignment_job(store: ReviewStore, review: Review, inputs: AlignmentInputs) -> None:
    store.report_progress(review.id, 0, "Reading the taxonomies")
    for side, source in zip(SIDES, inputs.sources, strict=True):
        if isinstance(source, Path):
            taxonomy = Taxonomy.load(source, **review.settings.get(f"{side}_layout", {}))
        else:
            taxonomy = load_taxonomy(source)
        crosswalks.save_taxonomy(store, review, side, taxonomy)
    notes = crosswalks.import_verdicts(store, review, inputs.known_path) if inputs.known_path else []
    crosswalks.propose_links(store, review, notes)
