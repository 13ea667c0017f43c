import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier.text.jobs import Jobs
from metier.text.normalization import END, compute_title_keys, normalize_texts, to_plain_text
from metier.text.tokenizer import KeyTable, tokenize

ADVERSARIAL_TEXTS = st.lists(
    st.sampled_from(
        ["<b>", "</b", "<script>", "&amp;", "&#0;", "&", "\0", "-", " ", ".", "c", "#", "é", "看", "r"]
    )
    | st.characters(),
    max_size=12,
).map("".join)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("  Line\u00a0COOK ", "line cook"),
        ("<p class='a'>Line&nbsp;Cook</p>", "line cook"),
        ("&amp;lt;b&amp;gt;Baker&amp;lt;/b&amp;gt;", "baker"),
        ("<style>p {color: red}</style>Baker<!-- nurse -->", "baker"),
        ("Baker <20 hours, pay >average", "baker 20 hours pay average"),
        ("R&D, Q&A", "r d q a"),
        ("R.N./Ph.D.", "rn phd"),
        ("C++ & C# coder #2, $20+", "c++ c# coder 2 20"),
        ("Ｃｈｅｆ Pâtissière", "chef patissiere"),
        ("Children’s nurse", "childrens nurse"),
        ("Straßenbauer", "strassenbauer"),
        ("Медсестра", "медсестра"),
        ("看護師", "看 護 師"),
    ],
)
def test_spellings_of_one_title_share_a_key(text, key):
    assert compute_title_keys([text]) == [key]


def test_a_spaced_hyphen_breaks_a_phrase_and_a_joining_one_does_not():
    assert normalize_texts(["Part-time cook - nights"]).split() == [
        "part",
        "time",
        "cook",
        ",",
        "nights",
        END,
    ]


def test_plain_text_keeps_case_and_accents():
    assert to_plain_text(["<h1>Café</h1>\n Chef &amp; owner", ""]) == ["Café Chef & owner", ""]


@given(st.lists(ADVERSARIAL_TEXTS, max_size=6))
def test_no_text_affects_another(texts):
    assert compute_title_keys(texts) == [compute_title_keys([text])[0] for text in texts]
    assert normalize_texts(texts).split().count(END) == len(texts)


@given(st.lists(ADVERSARIAL_TEXTS, min_size=1, max_size=6), st.data())
def test_selected_jobs_reuse_equivalent_normalized_titles(texts, data):
    indices = data.draw(st.lists(st.integers(0, len(texts) - 1), max_size=6))
    actual = Jobs(texts).with_contexts(None).take(indices).normalized_titles
    assert actual.split() == normalize_texts([texts[index] for index in indices]).split()


@given(st.lists(st.text("abé", min_size=1, max_size=30), min_size=1), st.lists(st.text("abé", min_size=1)))
def test_hashed_lookup_agrees_with_a_dictionary(words, other_words):
    words = list(dict.fromkeys(words))
    queries = other_words + words
    tokens = tokenize("  ".join(queries))
    expected = [words.index(word) if word in words else -1 for word in queries]
    assert KeyTable.from_words(words).find(tokens.hashes).tolist() == expected
    assert tokens.decode_words(np.arange(len(queries))) == queries
