import numpy as np
import pytest

from metier import Coder
from metier.coding.named_titles import NAMED_TITLE_RELIABILITY, restore_named_titles
from metier.text.jobs import Jobs

FILLER = "We offer a pension, and training in a friendly place that is near the station. " * 5
CONFIDENCES = {"Locksmith": 0.9, "Schlosser": 0.9, "Master Locksmith": 0.9, "helper": 0.4, "Sales Team": 1.0}


def find_title(description, title=""):
    def compute_confidences(jobs):
        return np.array([CONFIDENCES.get(phrase, 0.1) for phrase in jobs.titles])

    return restore_named_titles(Jobs([title], [description]), compute_confidences).titles[0]


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("We are seeking a Locksmith to join us.", "Locksmith"),
        ("<p>We are SEEKING A <b>Locksmith</b> today</p>", "Locksmith"),
        ("&lt;p&gt;Job title:&lt;/p&gt; Locksmith&lt;br&gt;Leeds", "Locksmith"),
        ("Position: Locksmith Location: Leeds", "Locksmith"),
        ("The Master Locksmith will cut keys.", "Master Locksmith"),
        ("As a Locksmith, you cut keys.", "Locksmith"),
        ("Wir suchen einen Schlosser (m/w/d)", "Schlosser"),
        ("We are hiring a helper, and a \ud83d\0. Role: Locksmith", "Locksmith"),
        ("You report to the Locksmith on duty.", ""),
        ("Composition: Locksmith", ""),
        ("The Sales Team works in Leeds.", ""),
        ("We are looking for a person who is keen.", ""),
    ],
)
def test_a_mention_in_the_text_becomes_the_title(sentence, expected):
    assert find_title(FILLER + sentence) == expected


def test_a_clear_opening_phrase_beats_a_vaguer_mention():
    assert find_title(f"Locksmith\n{FILLER} We are hiring a helper") == "Locksmith"


def test_a_given_title_is_kept():
    assert find_title(f"{FILLER} Position: Locksmith", title="Associate") == "Associate"


def test_a_named_title_gives_the_same_code_with_less_confidence():
    coder = Coder.load()
    description = f"{FILLER} We are seeking a locksmith to join us."
    named_answer, titled_answer = coder.code(["", "locksmith"], description=description)
    assert named_answer.code == titled_answer.code == "49-9094"
    assert named_answer.confidence == pytest.approx(
        NAMED_TITLE_RELIABILITY * titled_answer.confidence, abs=1e-3
    )
