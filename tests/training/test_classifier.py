import sys

import numpy as np
import polars as pl
import pytest

from metier import Coder, MetierError, evaluate, train
from metier.coding.embeddings import NodeEmbeddings
from metier.text.jobs import Jobs
from metier.training import checkpoints
from metier.training.card import format_card
from metier.training.config import PRESETS, TrainingConfig
from metier.training.prior import adjust_distilled_prior, adjust_prior
from metier.training.trainer import Trainer, train_classifier
from metier.training.training_set import build_training_set


def predict_codes(coder, titles, **options):
    return [answer.code for answer in coder.code(titles, **options)]


def extract_jobs_and_labels(postings):
    return Jobs(postings["title"].to_list(), postings["description"].to_list()), [
        [code] for code in postings["code"]
    ]


def test_title_or_description_alone_is_coded(classifier):
    assert predict_codes(classifier, ["Dentist (weekends)", "plumbr", "SOLDIER"]) == ["112", "212", "3"]
    assert predict_codes(classifier, [""], description="You will work with steel seams and torches") == [
        "211"
    ]


def test_a_code_with_no_posting_is_learned_from_the_taxonomy(classifier):
    assert predict_codes(classifier, ["locksmith"]) == ["213"]
    assert classifier.model.card["occupations_without_rows"] == 1


def test_gibberish_gets_no_code(classifier):
    assert classifier.code("zxqv wqkj").status == "no_match"


def test_a_saved_model_keeps_its_answers_card_and_nodes(classifier, postings, tmp_path):
    classifier.save(tmp_path / "model")
    loaded = Coder.load(tmp_path / "model")
    assert loaded.code(postings).equals(classifier.code(postings))
    assert len(loaded.model.card["curves"]) == 12
    assert NodeEmbeddings.from_model(loaded.model).embeddings.shape == (12, 32)
    assert loaded.model.card["triplet_ranking_accuracy"]["parent_child"]["training"] == 1


def test_the_exported_model_scores_as_the_network_did(postings, trade_taxonomy):
    jobs, labels = extract_jobs_and_labels(postings)
    jobs = Jobs(jobs.titles, jobs.descriptions, [f"{1000 * len(title)}, retail" for title in jobs.titles])
    settings = TrainingConfig(dimension=32, epochs=2, batch_size=16)
    trainer = Trainer.from_dataset(
        build_training_set(jobs, labels, trade_taxonomy, settings), "static", settings, None
    )
    coder, rows = trainer.export_coder(*trainer.run_training(settings)), np.arange(len(jobs))
    assert np.allclose(coder.scorer.embed(jobs)[0], trainer.encoder(rows).detach(), atol=0.02)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_learns(train_small_model, postings, trade_taxonomy, preset):
    coder = train_small_model(postings, {"epochs": 3}, taxonomy=trade_taxonomy, preset=preset)
    assert evaluate(postings, coder).accuracy.value == 1


def test_training_is_deterministic_for_a_seed(train_small_model, postings, trade_taxonomy):
    names = [
        train_small_model(postings, {"epochs": 1}, taxonomy=trade_taxonomy, seed=seed).model.name
        for seed in (1, 1, 2)
    ]
    assert names[0] == names[1] != names[2]


def test_test_rows_do_not_affect_the_model(train_small_model, postings):
    rows = postings.with_columns(split=pl.Series(["Train", "train", "train ", "DEV"] * 30))
    test_rows = pl.DataFrame(
        {"title": ["spy"] * 30, "description": "secrets", "code": "999", "split": "Test"}
    )
    baseline, with_test_rows = (
        train_small_model(table, {"epochs": 1}, levels="1") for table in (rows, pl.concat([test_rows, rows]))
    )
    assert baseline.model.name == with_test_rows.model.name
    assert with_test_rows.model.card["rows"] == {"training": 90, "validation": 30, "taxonomy_titles": 0}


def test_validation_rows_are_refitted_unless_they_are_the_only_ones_held_out(train_small_model, postings):
    def is_refitted(*splits):
        rows = postings.with_columns(split=pl.Series(splits * 30)) if splits else postings
        return train_small_model(rows, {"epochs": 1, "refit": None}, levels="1").model.card["refitted"]

    assert is_refitted()
    assert is_refitted("train", "train", "validation", "test")
    assert not is_refitted("train", "train", "train", "validation")


def test_duplicates_share_a_split_and_are_down_weighted(postings, trade_taxonomy):
    upper_case = postings.with_columns(pl.col("title").str.to_uppercase() + "!")
    dataset = build_training_set(
        *extract_jobs_and_labels(pl.concat([postings, upper_case, postings[[0] * 30]])),
        trade_taxonomy,
        TrainingConfig(),
    )
    validation_rows = set(dataset.validation_rows.tolist())
    assert validation_rows
    assert all((row in validation_rows) == (row + 120 in validation_rows) for row in range(120))
    assert dataset.weights[0] < dataset.weights[20:120].min()


def test_group_level_labels_are_learned(train_small_model, postings, trade_taxonomy):
    group_rows = pl.DataFrame(
        {"title": [f"artificer {n}" for n in range(20)], "description": "", "code": "21"}
    )
    coder = train_small_model(pl.concat([postings, group_rows]), taxonomy=trade_taxonomy)
    answer = coder.code("artificer", level=2)
    assert answer.code == "21"
    assert answer.confidence > 0.7


def test_codes_alone_make_a_tree_named_after_the_postings(train_small_model, postings):
    coder = train_small_model(postings.with_columns(code="0" + pl.col("code")), levels=[2, 3])
    assert [node.code for node in coder.taxonomy.path("0112")] == ["01", "011", "0112"]
    assert coder.code("dentist")[:2] == ("0112", "night dentist")


def test_other_columns_are_read_only_when_named(train_small_model):
    pay = [f"EUR {amount}" for amount in (*range(2000, 2900, 15), *range(8000, 8900, 15))]
    rows = pl.DataFrame({"title": "clerk", "industry": pay, "code": ["1"] * 60 + ["2"] * 60})
    rows = rows.with_columns(title=pl.format("clerk {}", pl.int_range(120) % 15))
    named, unnamed = (train_small_model(rows, levels="1", context=column) for column in ("industry", None))
    assert predict_codes(named, ["clerk"] * 2, context=["EUR 2,950", "EUR 8123"]) == ["1", "2"]
    assert unnamed.code("clerk", context="EUR 2015") == unnamed.code("clerk", context="EUR 8015")


def test_rows_without_titles_are_learned(postings, trade_taxonomy):
    jobs, labels = extract_jobs_and_labels(postings)
    settings = TrainingConfig(dimension=32, batch_size=8, epochs=4, taxonomy_weight=0, pretrained="none")
    coder = train_classifier(Jobs([""] * len(jobs), jobs.descriptions), labels, trade_taxonomy, settings)
    assert predict_codes(coder, [""], description="boilers, drains, pipes") == ["212"]


def test_unlabelled_jobs_adjust_the_prior(train_small_model, postings, trade_taxonomy):
    unlabelled = pl.DataFrame({"title": ["plumber"] * 200})
    baseline, adjusted = (
        train_small_model(postings, {"epochs": 2}, taxonomy=trade_taxonomy, unlabelled=jobs)
        for jobs in (None, unlabelled)
    )
    before, after = (coder.probabilities(["senior"], [["212"]])[0] for coder in (baseline, adjusted))
    assert after > 2 * before


@pytest.mark.parametrize("copies", [0, 200], ids=["the same mix", "with one advert many times"])
def test_prior_is_unchanged_without_label_shift(classifier, postings, copies):
    titles, descriptions = ([*texts, *[texts[0]] * copies] for texts in postings["title", "description"])
    prior_counts = np.array([20, 20, 20, 20, 20, 0.3, 20])
    adjusted = adjust_prior(classifier, Jobs(titles, descriptions), prior_counts)
    assert np.array_equal(adjusted.scorer.bias, classifier.scorer.bias)


def test_unlabelled_jobs_adjust_an_estimated_prior(classifier):
    adjusted = adjust_distilled_prior(classifier, Jobs(["plumber"] * 200))
    before, after = (coder.probabilities(["senior"], [["212"]])[0] for coder in (classifier, adjusted))
    assert after > before


@pytest.mark.parametrize(
    ("has_labels", "options", "message"),
    [
        (True, {"encoder": "us/tiny"}, '`encoder` to "static"'),
        (True, {"settings": {"pretrained": "us/tiny"}}, '`pretrained` to "built-in"'),
        (False, {"encoder": "english"}, '`encoder` to "static"'),
    ],
)
def test_missing_onnx_runtime_is_reported_before_any_work(
    postings, monkeypatch, has_labels, options, message
):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(sys, "version_info", (3, 15))
    stages = []
    with pytest.raises(MetierError, match=f"Python 3.14; or, .*{message}"):
        train(postings if has_labels else None, **options, progress=lambda stage, _: stages.append(stage))
    assert stages == []


def test_static_training_needs_no_onnx_runtime(train_small_model, postings, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert train_small_model(postings, levels="1").code("welder").code == "211"


def test_a_damaged_checkpoint_is_named(train_small_model, postings, trade_taxonomy, tmp_path):
    (path := tmp_path / "my.checkpoint").write_bytes(b"truncated")
    with pytest.raises(MetierError, match="checkpoint is damaged"):
        train_small_model(postings, taxonomy=trade_taxonomy, checkpoint=path)


def test_interrupted_run_resumes_to_the_same_model(
    train_small_model, postings, trade_taxonomy, tmp_path, monkeypatch
):
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    options = {"taxonomy": trade_taxonomy, "checkpoint": tmp_path / "checkpoint"}

    def interrupt(stage, fraction):
        if stage == "Training" and fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_small_model(postings, {"epochs": 4}, progress=interrupt, **options)
    resumed = train_small_model(postings, {"epochs": 4}, **options)
    assert resumed.model.card["resumed_after_epoch"] == 2
    assert (
        resumed.model.name == train_small_model(postings, {"epochs": 4}, taxonomy=trade_taxonomy).model.name
    )
    assert "resumed_after_epoch" not in train_small_model(postings[1:], {"epochs": 4}, **options).model.card


def test_training_stops_once_validation_gets_worse(train_small_model, postings, trade_taxonomy):
    mislabelled = pl.concat([postings] * 10).with_columns(
        pl.col("code").reverse(), split=pl.lit("validation")
    )
    rows = pl.concat([postings.with_columns(split=pl.lit("train")), mislabelled]).drop("description")
    card = train_small_model(rows, {"epochs": 40, "patience": 2}, taxonomy=trade_taxonomy).model.card
    assert len(card["curves"]) == card["best_epoch"]["number"] + 2 < 40
    assert card["calibration"]["error_after"] < card["calibration"]["error_before"]


def test_search_selects_the_best_trial_and_keeps_losses_disabled(train_small_model, postings, trade_taxonomy):
    card = train_small_model(
        postings, {"epochs": 1}, taxonomy=trade_taxonomy, preset="hierarchical-hard", search=3
    ).model.card
    best = max(card["search"], key=lambda trial: trial["validation_accuracy"])
    assert len(card["search"]) == 4
    assert {trial["similar_weight"] for trial in card["search"]} == {0}
    assert all(card["settings"][name] == best[name] for name in ("margin", "n_neg_parents", "leaf_weight"))


def test_unknown_labels_can_be_dropped_and_counted(train_small_model, postings, trade_taxonomy):
    rows = pl.concat([postings, postings[:3].with_columns(code=pl.lit("777"))])
    with pytest.raises(MetierError, match=r"(?s)777.*drop_unknown"):
        train_small_model(rows, taxonomy=trade_taxonomy)
    card = train_small_model(rows, {"epochs": 1}, taxonomy=trade_taxonomy, drop_unknown=True).model.card
    assert card["rows_left_out"] == {"with an unknown label": 3}


@pytest.mark.parametrize(
    ("transform_rows", "options", "message"),
    [
        (lambda rows: rows[::20], {}, "at least 20"),
        (lambda rows: rows[:20], {}, "2 distinct labels"),
        (lambda rows: rows[[0, 30] * 20], {}, "hold only 2"),
        (lambda rows: rows.with_columns(split=pl.lit("fold 1")), {}, "train, validation or test"),
        (lambda rows: rows.with_columns(split=pl.lit("test")), {}, 'no row with "train"'),
        (lambda rows: rows, {"levels": "2,1"}, "increasing"),
        (lambda rows: rows, {"levels": "1,9"}, "longest code has 3"),
        (lambda rows: rows.with_columns(pl.col("code").replace("3", "11")), {}, "leading zero"),
        (lambda rows: rows, {"taxonomy": "soc"}, "not both"),
        (lambda rows: rows, {"preset": "best"}, "similarity-hard"),
        (lambda rows: rows, {"settings": {"margin": "wide"}}, "must be a number"),
        (lambda rows: rows, {"settings": {"epochs": 0}}, "from 1 to"),
        (lambda rows: rows, {"settings": {"speed": 1}}, "no setting"),
    ],
)
def test_bad_input_is_refused_before_training(train_small_model, postings, transform_rows, options, message):
    stages = []
    with pytest.raises(MetierError, match=message):
        train_small_model(
            transform_rows(postings),
            **{"levels": "1", **options},
            progress=lambda stage, _: stages.append(stage),
        )
    assert set(stages) <= {"Reading the rows"}


def test_the_command_trains_a_model_that_code_uses(run_metier, postings, tmp_path):
    source, model = tmp_path / "postings.csv", tmp_path / "postings.metier"
    postings.write_csv(source, separator=";")
    result = run_metier(
        "train", source, "--levels", "1,2", "-o", model, "--set", "dimension=32", "--set", "epochs=10"
    )
    assert result.returncode == 0
    assert "108 for training, 12 for validation" in result.stderr
    assert sorted(tmp_path.iterdir()) == [source, model]
    assert "welder,211," in run_metier("code", "-t", "welder", "--model", model).stdout
    assert "also an input" in run_metier("train", source, "-o", source).stderr


def test_the_built_in_encoder_codes_words_that_no_row_has_in_another_language(train_small_model):
    trades = {"11": "Krankenpfleger", "12": "Lehrer", "21": "Maurer", "22": "Koch"}
    suffixes = ("Vollzeit", "Teilzeit", "gesucht", "ab sofort", "in Berlin", "befristet")
    rows = [(f"{title} {suffix}", code) for code, title in trades.items() for suffix in suffixes]
    frame = pl.DataFrame(rows, ["title", "code"], orient="row")
    coder = train_small_model(frame, {"pretrained": "built-in", "dimension": 128}, levels="1")
    answers = coder.code(["Pflegefachkraft", "Studienrat", "Betonbauer", "Küchenchef"], level=2)
    assert [answer.code for answer in answers] == list(trades)


def test_the_card_compares_a_model_of_a_built_in_taxonomy_with_the_built_in_one(train_small_model):
    trades = {"47-2111": "electrician", "47-2152": "plumber", "29-1141": "registered nurse"}
    ranks = ("senior", "junior", "night", "relief", "staff", "travel", "weekend", "experienced")
    rows = [(f"{rank} {title}", code) for code, title in trades.items() for rank in ranks]
    frame = pl.DataFrame(rows, ["title", "code"], orient="row")
    coder = train_small_model(frame, {"taxonomy_weight": 0, "epochs": 1}, taxonomy="soc")
    assert coder.model.card["built_in_model"] == {"name": "soc", "validation_accuracy": 1.0}
    assert "train with --base soc" in format_card(coder.model)


def test_the_card_of_another_taxonomy_names_no_built_in_model(classifier):
    assert "built_in_model" not in classifier.model.card
