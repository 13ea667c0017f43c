import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

from metier import MetierError
from metier.estimator import OccupationClassifier
from metier.storage import PACKAGE_DATA

EXAMPLES = PACKAGE_DATA / "examples"
CUSTOM_CODES = {"29-1141": "C1", "31-1131": "C2", "51-3011": "F2", "53-7051": "S3"}
ROWS = pd.read_csv(EXAMPLES / "labelled.csv").query("code in @CUSTOM_CODES")[:-1]
TITLES, CODES = ROWS["title"].tolist(), ROWS["code"].tolist()
NEW_TITLES = ["registered nurse", "bread baker", "forklift operator"]
NEW_CODES = ["29-1141", "51-3011", "53-7051"]


def create_estimator(**parameters):
    return OccupationClassifier(settings={"epochs": 6, "refit": False}, **parameters)


@pytest.fixture(scope="module")
def fitted_estimator():
    return create_estimator(levels="2").fit(TITLES, CODES)


def test_it_answers_as_its_coder_does(fitted_estimator):
    assert fitted_estimator.classes_.tolist() == sorted(CUSTOM_CODES)
    assert fitted_estimator.predict(NEW_TITLES).tolist() == NEW_CODES
    answers = fitted_estimator.coder_.code(TITLES)
    assert fitted_estimator.predict(TITLES).tolist() == [answer.code for answer in answers]
    assert fitted_estimator.score(NEW_TITLES, ["29-1141", "51-3011", "31-1131"]) == pytest.approx(2 / 3)


def test_probabilities_sum_to_one_and_keep_the_coders_confidence(fitted_estimator):
    probabilities = fitted_estimator.predict_proba(NEW_TITLES)
    confidence = np.array(
        fitted_estimator.coder_.probabilities(NEW_TITLES, [fitted_estimator.codes_] * len(NEW_TITLES))
    )
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities == pytest.approx(
        confidence + (1 - confidence.sum(axis=1, keepdims=True)) / 4, abs=1e-5
    )


def test_a_job_with_no_text_gets_the_class_prior(fitted_estimator):
    class_prior = ROWS["code"].value_counts(normalize=True).sort_index().to_numpy()
    assert fitted_estimator.predict_proba([None, "", np.nan]) == pytest.approx(np.tile(class_prior, (3, 1)))


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        pl.Series,
        lambda titles: pd.Series(titles, index=[7, 3, 5]),
        lambda titles: np.array(titles)[:, None],
        lambda titles: pd.DataFrame({"id": [1, 2, 3], "Job Title": titles}),
        lambda titles: pl.DataFrame({"text": titles}),
        lambda titles: pl.DataFrame({"title": titles}).to_arrow(),
    ],
)
def test_jobs_may_be_a_column_or_a_table(fitted_estimator, convert):
    assert (
        fitted_estimator.predict_proba(convert(NEW_TITLES)) == fitted_estimator.predict_proba(NEW_TITLES)
    ).all()


def test_n_features_in_is_one_for_a_list(fitted_estimator):
    assert fitted_estimator.n_features_in_ == 1


@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.to_numpy])
def test_n_features_in_counts_the_columns(convert):
    table = pd.DataFrame({"title": TITLES, "description": TITLES})
    assert create_estimator().fit(convert(table), CODES).n_features_in_ == 2


def test_unknown_label_is_reported_by_its_one_based_row():
    with pytest.raises(MetierError, match=r"row 1\b"):
        create_estimator(taxonomy="soc").fit(TITLES, ["99-9999", *CODES[1:]])


def test_many_jobs_keep_their_order(fitted_estimator):
    titles = [f"{NEW_TITLES[row % 3]} #{row % 1500}" for row in range(3000)]
    assert fitted_estimator.predict(titles).tolist() == NEW_CODES * 1000


@pytest.mark.parametrize(
    ("parameters", "labels"),
    [
        ({}, [10, 1, -1, 0]),
        ({}, ["none", "Ward", "ward", "Goods in"]),
        ({"levels": [1, 2]}, [2221, 5321, 7512, 8344]),
        ({"taxonomy": EXAMPLES / "catalogue.csv"}, ["c1", "C2", "F", "S3"]),
    ],
)
def test_labels_come_back_as_they_were_given(parameters, labels):
    label_by_code = dict(zip(CUSTOM_CODES, labels, strict=True))
    classifier = create_estimator(**parameters).fit(TITLES, ROWS["code"].map(label_by_code))
    assert classifier.predict(NEW_TITLES).tolist() == [label_by_code[code] for code in NEW_CODES]


def test_a_pipeline_learns_from_the_columns_that_it_passes_on():
    table = pd.DataFrame({"name": "Worker", "text": TITLES, "leak": CODES})
    pipeline = make_pipeline(
        ColumnTransformer([("jobs", "passthrough", ["name", "text"])]), create_estimator()
    )
    new = pd.DataFrame({"name": "Worker", "text": NEW_TITLES, "leak": "31-1131"})
    assert pipeline.fit(table, CODES).predict(new).tolist() == NEW_CODES


def test_columns_can_be_named():
    sectors = pl.Series(CODES).replace(
        list(CUSTOM_CODES), ["hospital", "nursing home", "bakery", "warehouse"]
    )
    table = pl.DataFrame({"name": pl.Series(TITLES).shuffle(0), "sector": sectors, "title": "unread"})
    classifier = create_estimator(title="name", context="sector").fit(table, CODES)
    assert classifier.score(table, CODES) > 0.8


def test_it_can_be_cross_validated():
    assert is_classifier(create_estimator())
    probabilities = cross_val_predict(create_estimator(), TITLES, CODES, cv=2, method="predict_proba")
    assert (np.unique(CODES)[probabilities.argmax(axis=1)] == CODES).mean() > 0.7
    assert cross_val_score(
        create_estimator(), ROWS[["title"]], ROWS["code"], cv=2, scoring="neg_log_loss"
    ).min() > -np.log(4)


@pytest.mark.slow
def test_a_grid_search_finds_the_better_settings():
    poor = {"epochs": 1, "refit": False, "pretrained": "none", "learning_rate": 1e-8}
    search = GridSearchCV(
        create_estimator(), {"settings": [poor, create_estimator().settings]}, cv=2, error_score="raise"
    )
    assert search.fit(TITLES, CODES).best_params_ == {"settings": create_estimator().settings}
    assert search.predict(NEW_TITLES).tolist() == NEW_CODES


def test_a_pickle_keeps_the_model_and_a_clone_only_the_parameters(fitted_estimator):
    assert (
        pickle.loads(pickle.dumps(fitted_estimator)).predict_proba(NEW_TITLES)
        == fitted_estimator.predict_proba(NEW_TITLES)
    ).all()
    copy = clone(fitted_estimator).set_params(seed=3)
    assert copy.get_params() == fitted_estimator.get_params() | {"seed": 3}
    with pytest.raises(NotFittedError):
        copy.predict(NEW_TITLES)


@pytest.mark.parametrize(
    ("parameters", "jobs", "labels", "message"),
    [
        ({}, "baker", ["a"], "in a list"),
        ({}, [], [], "no rows"),
        ({}, TITLES, CODES[1:], "but y has"),
        ({}, TITLES, [None, *CODES[1:]], r"counted from 1: 1\."),
        ({}, TITLES, ["29-1141|31-1131", *CODES[1:]], "one code"),
        ({}, TfidfVectorizer().fit_transform(TITLES), CODES, "no vectoriser"),
        ({"taxonomy": "soc"}, TITLES, [*CODES[1:], "99-9999"], '"99-9999" is not a known code'),
        ({"taxonomy": "soc"}, TITLES, ["29-0000", *CODES[1:]], '"29-0000" and "29-1141" overlap'),
        ({"taxonomy": "soc"}, TITLES, ["291141", *CODES[1:]], "overlap"),
        ({"taxonomy": "soc", "levels": "2"}, TITLES, CODES, "not both"),
    ],
)
def test_bad_input_is_refused_before_training(parameters, jobs, labels, message):
    with pytest.raises(MetierError, match=message):
        create_estimator(**parameters).fit(jobs, labels)
