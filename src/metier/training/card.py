"""The model card as plain text."""

from collections.abc import Mapping
from typing import Any

from metier.evaluation.comparison import describe_difference
from metier.metrics.intervals import Estimate
from metier.scorers.model_file import Model

_LABEL_WIDTH = 18
# With fewer training rows, the card recommends adapting the built-in model.
_MIN_FULL_TRAINING_ROWS = 2000


def format_card(model: Model) -> str:
    """Return one "Name: value" line for each entry of the `model`'s card that has a value."""
    card = model.card
    entries = {
        "Model": model.name,
        **_describe_method(card),
        "Confidence": card.get("confidence"),
        "Prior": card.get("prior"),
        "Added": ", ".join(card.get("added", ())),
        "Notes": " ".join(card.get("notes", ())),
    }
    return "\n".join(f"{name + ':':{_LABEL_WIDTH}}{text}" for name, text in entries.items() if text)


def _describe_method(card: Mapping[str, Any]) -> dict[str, str | None]:
    if "adaptation" in card:
        return _describe_adaptation(card["adaptation"])
    return {"Method": card.get("method"), **(_describe_training(card) if "curves" in card else {})}


def _describe_adaptation(record: Mapping[str, Any]) -> dict[str, str | None]:
    gain = Estimate(**record["gain"])
    entries: dict[str, str | None] = {
        "Method": f"Adapted from {record['base']}",
        "Columns": ", ".join(record["columns"].values()),
        "Rows": f"{record['rows']:,}, with {record['distinct_jobs']:,} distinct jobs. "
        f"{record['fitted_rows']:,} now get their label; overrides can force the code of a title",
        "Left out": _describe_exclusions(record["rows_left_out"]),
        "Cross-validation": f"accuracy {record['accuracy']:.3f} on held-out rows, against the base's "
        f'{record["base_accuracy"]:.3f}, at the level "{record["level"]}" in {record["folds"]} folds',
        "Difference": describe_difference(gain),
    }
    if gain.high < 0:
        entries["Advice"] = "Keep the base model, and check the labels"
    elif gain.low <= 0:
        entries["Advice"] = "These rows do not show a gain on new jobs. Correct more rows, or keep the base"
    if record["retention"] is not None:
        entries["Retention"] = f"{record['retention']:.1%} of the taxonomy's other titles keep their code"
    if record["unreadable_rows"]:
        entries["Not learned"] = (
            f"{record['unreadable_rows']:,} of the rows have no job that the base can read"
        )
    return entries


def _describe_exclusions(exclusion_counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in exclusion_counts.items())


def _describe_training(card: Mapping[str, Any]) -> dict[str, str | None]:
    row_counts = card["rows"]
    best_epoch = card["best_epoch"]
    graph = card["graph"]
    resumed_epoch = card.get("resumed_after_epoch")
    return {
        "Columns": ", ".join(filter(None, card.get("columns", {}).values())),
        "Rows": f"{row_counts['training']:,} for training, {row_counts['validation']:,} for validation, "
        f"and {row_counts['taxonomy_titles']:,} of the taxonomy's titles",
        "Left out": _describe_exclusions(card.get("rows_left_out", {})),
        "Occupations": f"{card['occupations']:,}, of which {card['occupations_without_rows']:,} "
        "have no training row",
        "Similarity graph": f"{graph['edges']:,} edges, from {graph['origin']}",
        "Search": _describe_search(card["search"]) if card.get("search") else None,
        "Resumed": f"after epoch {resumed_epoch}" if resumed_epoch else None,
        "Validation": f"accuracy {best_epoch['validation_accuracy']:.3f} "
        f'and MRR {best_epoch["validation_mrr"]:.3f} at the level "{card["level"]}", '
        f"in epoch {best_epoch['number']} of {len(card['curves'])}",
        **_describe_built_in_model(card),
        "Refitted": "on the validation rows too, so judge it on other rows" if card.get("refitted") else None,
    }


def _describe_built_in_model(card: Mapping[str, Any]) -> dict[str, str]:
    baseline = card.get("built_in_model")
    if baseline is None:
        return {}
    name, accuracy = baseline["name"], baseline["validation_accuracy"]
    entries = {"Built-in model": f"accuracy {accuracy:.3f} on the same validation rows"}
    if card["best_epoch"]["validation_accuracy"] <= accuracy:
        entries["Advice"] = (
            f"The built-in model is no worse. To adapt it to these rows, train with --base {name}"
        )
    elif card["rows"]["training"] < _MIN_FULL_TRAINING_ROWS:
        entries["Advice"] = f"With so few rows, --base {name} keeps more of the built-in model's answers"
    return entries


def _describe_search(trials: list[dict[str, Any]]) -> str:
    best_trial = max(trials, key=lambda trial: trial["validation_accuracy"])
    changes = [
        f"{name}={value}"
        for name, value in best_trial.items()
        if name != "validation_accuracy" and value != trials[0][name]
    ]
    return f"the best of {len(trials)} runs had {', '.join(changes) or 'the given settings'}"
