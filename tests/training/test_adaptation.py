import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import log_softmax

from metier import Coder, MetierError, add_occupation, train
from metier.text.jobs import Jobs
from metier.training import adaptation, head_update
from metier.training.card import format_card
from metier.training.duplicates import group_duplicates
from metier.training.head_update import Head, fit_head

SUBJECTS = [
    *("billing", "payroll", "warehouse", "network", "claims", "marketing", "fleet", "security", "pricing"),
    *("retail", "hospital", "payments", "logistics", "sales", "tax", "energy", "mobile", "insurance"),
    *("library", "travel", "mortgage", "factory", "pension", "airport"),
]
# A house rule that the built-in models do not follow: every "navigator" is a project manager.
TITLES = [f"{subject} navigator" for subject in SUBJECTS]
UNSEEN_TITLE = "procurement navigator"
PROJECT_MANAGER = "13-1082"
UNRELATED_TITLES = ["registered nurse", "electrician", "truck driver", "dentist", "cook", "lawyer"]


@pytest.fixture(scope="module", autouse=True)
def _reduce_replay():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adaptation, "_REPLAY_COUNT", 600)
        patch.setattr(adaptation, "_RETENTION_COUNT", 300)
        yield


@pytest.fixture(scope="module")
def soc():
    return Coder.load()


@pytest.fixture(scope="module")
def corrections():
    return pl.DataFrame({"title": TITLES, "code": PROJECT_MANAGER})


@pytest.fixture(scope="module")
def adapted(soc, corrections):
    return train(corrections, base=soc)


def get_codes(coder, titles):
    return [answer.code for answer in coder.code(titles)]


def get_record(coder):
    return coder.model.card["adaptation"]


def test_corrections_generalize_to_an_unseen_title(adapted):
    assert adapted.code(UNSEEN_TITLE).code == PROJECT_MANAGER


def test_base_is_not_modified(soc, adapted):
    assert soc.code(UNSEEN_TITLE).code != PROJECT_MANAGER


def test_unrelated_titles_keep_their_codes(soc, adapted):
    assert get_codes(adapted, UNRELATED_TITLES) == get_codes(soc, UNRELATED_TITLES)
    assert get_record(adapted)["retention"] > 0.95


def test_card_reports_a_gain(adapted):
    assert get_record(adapted)["gain"]["low"] > 0
    assert ", a gain" in format_card(adapted.model)


def test_same_seed_gives_the_same_model(soc, corrections, adapted):
    assert train(corrections, base=soc).model.name == adapted.model.name


def test_duplicates_do_not_leak_between_folds(soc):
    arbitrary_codes = soc.taxonomy.nodes.filter(level="detailed")["code"].gather_every(97).head(6)
    titles = [variant for title in UNRELATED_TITLES for variant in (title, title.upper(), f"{title}!") * 3]
    coder = train(pl.DataFrame({"title": titles, "code": np.repeat(arbitrary_codes.to_list(), 9)}), base=soc)
    assert get_record(coder)["distinct_jobs"] == 6
    assert get_record(coder)["accuracy"] == 0
    assert "do not show a gain" in format_card(coder.model)


def test_near_duplicate_postings_share_a_group():
    text = " ".join(f"{subject} duties" for subject in SUBJECTS)
    jobs = Jobs(["Clerk", "clerk", "clerk", "cook"], [text, f"{text} today", "files the letters", text])
    assert group_duplicates(jobs).tolist() == [0, 0, 1, 2]


def test_subword_model_is_adapted_and_saved(corrections, tmp_path):
    train(corrections.with_columns(code=pl.lit("2421")), base="isco").save(tmp_path / "isco.metier")
    assert Coder.load(tmp_path / "isco.metier").code(UNSEEN_TITLE).code == "2421"


def test_adapted_model_can_be_adapted_again(adapted, tmp_path):
    adapted.save(tmp_path / "first.metier")
    rows = pl.DataFrame({"title": [f"{subject} captain" for subject in SUBJECTS], "code": "43-1011"})
    coder = train(rows, base=tmp_path / "first.metier")
    assert get_codes(coder, ["procurement captain", UNSEEN_TITLE]) == ["43-1011", PROJECT_MANAGER]


def test_added_occupation_can_be_a_label(soc, corrections):
    base = add_occupation(soc, "13-1082.99", "delivery lead", parent=PROJECT_MANAGER)
    coder = train(corrections.with_columns(code=pl.lit("13-1082.99")), base=base)
    assert coder.code(UNSEEN_TITLE, level="onet").code == "13-1082.99"


def test_descriptions_alone_are_learned(soc):
    descriptions = [
        f"Guides customers through the {subject} forms and answers calls." for subject in SUBJECTS
    ]
    coder = train(pl.DataFrame({"description": descriptions, "code": PROJECT_MANAGER}), base=soc)
    assert get_record(coder)["accuracy"] > get_record(coder)["base_accuracy"] + 0.5


def test_review_download_contributes_only_its_decisions(soc, adapted):
    undecided = soc.code(pl.DataFrame({"title": UNRELATED_TITLES}))
    decided = soc.code(pl.DataFrame({"title": TITLES})).with_columns(
        occupation_code=pl.lit(PROJECT_MANAGER),
        occupation_status=pl.lit("override"),
        occupation_decided_at=pl.lit("2026-01-01T00:00:00Z"),
    )
    download = pl.concat([undecided, decided], how="diagonal").with_columns(code=pl.lit("internal"))
    coder = train(download, base=soc)
    assert coder.model.name == adapted.model.name
    assert get_record(coder)["rows_left_out"] == {"with no code from a reviewer": len(UNRELATED_TITLES)}


def test_overrides_file_is_read_as_corrections(soc, corrections, adapted, tmp_path):
    provenance = {"code_title": "Project Management Specialists", "reviewer": "Ana", "model": soc.model.name}
    corrections.with_columns(**{name: pl.lit(text) for name, text in provenance.items()}).write_csv(
        tmp_path / "overrides.csv"
    )
    assert train(tmp_path / "overrides.csv", base=soc).model.name == adapted.model.name


def test_validation_and_test_rows_are_not_learned(soc, corrections, adapted):
    held_out = pl.DataFrame(
        {"title": ["cook", "dentist"], "code": "23-1011", "split": ["validation", "test"]}
    )
    rows = pl.concat([corrections.with_columns(split=pl.lit("train")), held_out])
    assert train(rows, base=soc).model.name == adapted.model.name


def test_unreadable_rows_are_counted(soc, corrections):
    rows = pl.concat([corrections, pl.DataFrame({"title": ["retired", "12345"], "code": PROJECT_MANAGER})])
    assert get_record(train(rows, base=soc))["unreadable_rows"] == 2


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda rows: rows.head(19), {}, "at least 20 corrected rows, got 19"),
        (lambda rows: rows.with_columns(title=pl.lit("cook")), {}, "at least 5 distinct jobs, got 1"),
        (lambda rows: rows.with_columns(code=pl.lit("2421")), {}, "2421"),
        (lambda rows: None, {}, "`base` needs a table"),
        (lambda rows: rows, {"taxonomy": "isco", "search": 2}, "Omit `taxonomy`, `search`"),
        (lambda rows: rows, {"base": "esco"}, 'must be soc, isco or the path of a saved model, got "esco"'),
    ],
)
def test_invalid_arguments_are_rejected(soc, corrections, transform, options, message):
    with pytest.raises(MetierError, match=message):
        train(transform(corrections), **{"base": soc} | options)


def test_too_many_rows_are_rejected(soc, corrections, monkeypatch):
    monkeypatch.setattr(adaptation, "MAX_CORRECTIONS", 21)
    with pytest.raises(MetierError, match="up to 21 distinct rows, got 24"):
        train(corrections, base=soc)


def test_coded_file_without_decisions_is_rejected(soc):
    with pytest.raises(MetierError, match="has no corrections"):
        train(soc.code(pl.DataFrame({"title": TITLES})), base=soc)


def test_matcher_is_rejected_as_base(soc, corrections):
    with pytest.raises(MetierError, match="must be a static or subword model"):
        train(corrections, base=Coder(replace(soc.model, scorer="matcher"), object()))


def test_fitted_head_minimizes_the_dense_loss(monkeypatch):
    monkeypatch.setattr(head_update, "_MAX_ITERATIONS", 500)
    rng = np.random.default_rng(0)
    base = Head(rng.normal(size=(12, 4)), rng.normal(size=12))
    vectors, replay_vectors = rng.normal(size=(6, 4)) / 2, rng.normal(size=(30, 4)) / 2
    accepts = np.eye(12, dtype=bool)[[0, 0, 1, 2, 2, 3]]
    accepts[0, 4] = True
    row_weights = rng.uniform(1, 2, 6)

    def compute_loss(head):
        probabilities = np.exp(log_softmax(vectors @ head.weights.T + head.bias, axis=1))
        before, after = (
            log_softmax(replay_vectors @ weights.T + bias, axis=1) for weights, bias in (base, head)
        )
        bias_update = (head.bias - base.bias) / head_update._BIAS_INPUT
        squared_norm = np.square(head.weights - base.weights).sum() + np.square(bias_update).sum()
        return (
            -row_weights @ np.log((probabilities * accepts).sum(axis=1))
            + head_update._REPLAY_WEIGHT * (np.exp(before) * (before - after)).sum()
            + head_update._L2_STRENGTH / 2 * squared_norm
        )

    head = fit_head(base, vectors, sparse.csr_array(accepts), row_weights, replay_vectors)
    is_updated = head.bias != base.bias
    for step in rng.normal(scale=0.05, size=(20, 12, 5)) * is_updated[:, None]:
        assert compute_loss(Head(head.weights + step[:, :4], head.bias + step[:, 4])) > compute_loss(head)


def test_command_adapts_without_pytorch(corrections, tmp_path):
    corrections.write_csv(tmp_path / "corrections.csv")
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('metier', run_name='__main__')"
    command = [sys.executable, "-c", script, "train", "corrections.csv", "--base", "soc", "-o", "my.metier"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)
    assert "Cross-validation:" in result.stderr
    assert Coder.load(tmp_path / "my.metier").code(UNSEEN_TITLE).code == PROJECT_MANAGER


def test_command_does_not_overwrite_its_base(adapted, corrections, run_metier, tmp_path):
    path = tmp_path / "my.metier"
    adapted.save(path)
    content = path.read_bytes()
    result = run_metier("train", "-", "--base", path, "-o", path, stdin=corrections.write_csv())
    assert result.returncode != 0
    assert path.read_bytes() == content


def test_model_trained_on_labelled_rows_can_be_the_base(classifier, postings):
    codes = postings["code"].unique().sort()
    rows = postings.with_columns(pl.col("code").replace({codes[0]: codes[1]}))
    coder = train(rows, base=classifier)
    assert get_record(coder)["gain"]["value"] > 0
    assert "Adapted from" in format_card(coder.model)
