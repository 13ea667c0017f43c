from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier import Coder, add_occupation, train
from metier.scorers.duties import DutyIndex
from metier.text.duty_terms import TermVocabulary
from metier.text.jobs import Jobs
from metier.text.stemming import stem_word
from metier.text.tokenizer import tokenize, tokenize_stems

EMPLOYER = (
    "Harbor Trust is a leading provider of mortgages, loans and investment advice, serving customers across "
    "the region since 1950. We are proud of our culture and our commitment to the communities we serve. "
)
BENEFITS = (
    " We offer medical, dental and vision insurance, a retirement plan and paid time off. We are an equal "
    "opportunity employer, and all qualified applicants will be considered regardless of race or disability."
)
CLEANING = "You will mop and wax floors, empty trash, vacuum carpets and restock restroom supplies."
PAYROLL = "Process biweekly payroll, audit timecards, enter garnishments and deductions, and issue W-2 forms."
NETWORKS = "Patch Windows servers, manage Active Directory and VMware, run backups and configure firewalls."


@pytest.fixture(scope="module")
def coder():
    return Coder.load()


@pytest.mark.parametrize("title", ["", "Associate", "Team Member II"])
def test_the_duties_decide_among_boilerplate(coder, title):
    assert coder.code(title, description=EMPLOYER + CLEANING + BENEFITS).code == "37-2011"


@pytest.mark.parametrize(("description", "expected"), [(PAYROLL, "43-3051"), (NETWORKS, "15-1244")])
def test_a_description_settles_a_vague_title(coder, description, expected):
    assert coder.code("Administrator", description=description).code == expected


def test_boilerplate_alone_is_never_coded(coder):
    assert coder.code("", description=BENEFITS).status != "coded"


@pytest.mark.parametrize("description", ["", "Wir suchen zum nächstmöglichen Zeitpunkt Verstärkung"])
def test_an_unreadable_description_leaves_the_title_as_it_is(coder, description):
    assert coder.code("line cook", description=description) == coder.code("line cook")


def test_scores_do_not_depend_on_the_batch(coder):
    jobs = Jobs(["Associate", "", "Clerk", "Cook"], [EMPLOYER + CLEANING, NETWORKS, PAYROLL + BENEFITS, ""])
    separate = [coder.scorer.score(jobs.slice(index, 1)).logits for index in range(len(jobs))]
    assert np.array_equal(coder.scorer.score(jobs).logits, np.vstack(separate))


def test_a_word_weighs_less_within_boilerplate():
    vocabulary = TermVocabulary.fit([], [CLEANING] * 20, [BENEFITS] * 20)
    weights, _ = vocabulary.weigh_duties(
        ["floors and trash mop vacuum carpets", "floors and paid vision plan"]
    )
    column = vocabulary.count_terms(["floors"]).indices[0]
    assert weights[0, column] > 1.5 * weights[1, column]


def test_the_cosines_equal_those_of_dense_profiles(coder):
    texts = pl.DataFrame({"occupation": [0, 1, 2], "text": [CLEANING, PAYROLL, NETWORKS]})
    settings = coder.scorer.duties.settings
    index = DutyIndex.fit(
        titles=texts.with_columns(text=pl.Series(["janitor", "payroll clerk", "system administrator"])),
        duties=texts,
        boilerplate=[BENEFITS],
        employer_passages=[EMPLOYER],
        class_weights=coder.scorer.occupations[:3],
        settings=settings,
    )
    query = index.vocabulary.weigh_duties([PAYROLL])[0].toarray() * index.term_weights
    expected = (
        settings.untitled.cosine * query / np.hypot(np.linalg.norm(query), 6) @ index.profiles.toarray()
    )
    offsets = replace(coder.scorer, duties=index).embed(Jobs([""], [PAYROLL])).offsets
    assert offsets == pytest.approx(expected, abs=0.01)


@given(
    st.lists(st.text("abs", min_size=4, max_size=12) | st.text("яжд", min_size=1, max_size=12), max_size=8)
)
def test_stems_are_hashed_as_truncated_words(words):
    expected = tokenize(" ".join(stem_word(word, 7) for word in words)).hashes
    assert np.array_equal(tokenize_stems(" ".join(words), 7).hashes, expected)


def test_an_added_occupation_is_found_in_postings(coder, tmp_path):
    titles = ["global payroll specialist", "international payroll clerk", "expatriate payroll administrator"]
    add_occupation(coder, "43-3051.90", titles, parent="43-3051").save(tmp_path / "added.metier")
    answer = Coder.load(tmp_path / "added.metier").code(titles[0], description=PAYROLL, level="onet")
    assert answer.code == "43-3051.90"


def test_corrected_postings_are_learned_with_their_duties(coder):
    titles = [f"{field} Associate" for field in ("Branch", "Store", "Site", "Plant", "Campus", "Depot")]
    rows = [
        {"title": title, "description": f"{title} {index}. {description}", "code": code}
        for description, code in ((CLEANING, "37-2012"), (PAYROLL, "43-3051"))
        for index, title in enumerate(titles * 2)
    ]
    adapted = train(pl.DataFrame(rows), base="soc")
    assert adapted.code("Associate", description=CLEANING).code == "37-2012"
