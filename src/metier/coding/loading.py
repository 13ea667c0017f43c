"""Loading of a model with its scorer: a built-in one, a saved one, or one made from a taxonomy."""

from dataclasses import replace
from pathlib import Path

from metier.errors import MetierError
from metier.scorers.base import Scorer
from metier.scorers.ensemble import EnsembleScorer, has_same_occupations
from metier.scorers.model_file import ISCO_MODEL_PATH, SOC_MODEL_PATH, Model, load_soc_model
from metier.storage import wrap_parse_errors
from metier.taxonomy.relations import DUTY_RELATIONS
from metier.taxonomy.taxonomy import Taxonomy

STATIC_ENCODER = "static"
# The stored setting that names the second member of an ensemble.
_ENSEMBLE_KEY = "seconded_by"
_SOC_PROBE_CODE = "11-1011.00"


def load_model(
    model: str | Path | None, taxonomy: str | Path | Taxonomy | None, encoder: str | None
) -> tuple[Model, Scorer]:
    """Return the model and scorer that the arguments of `Coder.load` select."""
    if taxonomy is not None or encoder is not None:
        if model is not None:
            raise MetierError(
                "A model has its own taxonomy and encoder. Give `model` or `taxonomy`/`encoder`, not both."
            )
        if encoder in (None, STATIC_ENCODER) and _is_builtin_isco(taxonomy):
            return load_model(ISCO_MODEL_PATH, None, None)
        loaded_taxonomy = Taxonomy.load(taxonomy or "soc", relations=DUTY_RELATIONS)
        if encoder not in (None, STATIC_ENCODER):
            return _load_matcher(loaded_taxonomy, encoder, allow_ensemble=False)
        from metier.matching.fitting import load_subword_model

        subword_model = _add_soc_model(load_subword_model(loaded_taxonomy))
        return subword_model, load_scorer(subword_model)

    path = SOC_MODEL_PATH if model is None else Path(model)
    with wrap_parse_errors(path, "model"):
        saved = Model.load(path)
        if _ENSEMBLE_KEY in saved.settings:
            saved = replace(saved, settings=saved.settings | {_ENSEMBLE_KEY: load_soc_model().name})
        if saved.scorer != "matcher":
            return saved, load_scorer(saved)
    # A saved matcher is rebuilt from the installed encoder and word lists. It takes their settings, so that
    # the model's digest changes if they have.
    is_ensemble = _ENSEMBLE_KEY in saved.settings
    rebuilt, scorer = _load_matcher(saved.taxonomy, saved.settings["encoder"], allow_ensemble=is_ensemble)
    return replace(saved, settings=rebuilt.settings), scorer


def load_scorer(model: Model) -> Scorer:
    """Return the scorer of a trained `model`. Raise `MetierError` if its kind is unknown."""
    if model.scorer == "static":
        from metier.scorers.static import StaticModel

        return StaticModel.unpack(model.settings, model.members)
    if model.scorer == "subword":
        from metier.scorers.subword import SubwordModel

        return _join_ensemble(model, SubwordModel.unpack(model.settings, model.members))
    if model.scorer == "transformer":
        from metier.scorers.transformer import TransformerModel

        return TransformerModel.unpack(model.settings, model.members)
    raise MetierError(f'This Metier cannot run a model of the kind "{model.scorer}". Upgrade Metier.')


def _is_builtin_isco(source: str | Path | Taxonomy | None) -> bool:
    """Return whether `source` names the built-in ISCO-08, whose tables its model already holds."""
    from metier.taxonomy.registry import list_installed_names

    return source == "isco" and not Path("isco").exists() and "isco" not in list_installed_names()


def _load_matcher(taxonomy: Taxonomy, encoder: str | None, *, allow_ensemble: bool) -> tuple[Model, Scorer]:
    """Return the matcher, in an ensemble with the built-in model if allowed and their occupations match."""
    from metier.matching.matcher import Matcher

    matcher = Matcher.load(taxonomy, encoder)
    model = Model(taxonomy, matcher.calibration, "matcher", matcher.settings)
    if allow_ensemble:
        model = _add_soc_model(model)
    return model, _join_ensemble(model, matcher)


def _join_ensemble(model: Model, scorer: Scorer) -> Scorer:
    """Return `scorer`, in an ensemble with the SOC model if the settings of `model` name one."""
    if _ENSEMBLE_KEY not in model.settings:
        return scorer
    return EnsembleScorer(scorer, load_scorer(load_soc_model()), is_multilingual=model.scorer != "matcher")


def _add_soc_model(model: Model) -> Model:
    """Return `model` as an ensemble with the SOC model if they have the same occupations, else unchanged."""
    # Checking one code first saves loading the SOC model for other taxonomies.
    if _SOC_PROBE_CODE not in model.taxonomy:
        return model
    soc_model = load_soc_model()
    if not has_same_occupations(model.taxonomy, soc_model.taxonomy):
        return model
    calibration = replace(soc_model.calibration, labelled_rows=0)
    return replace(model, calibration=calibration, settings=model.settings | {_ENSEMBLE_KEY: soc_model.name})
