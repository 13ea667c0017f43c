import pytest
from hypothesis import given
from hypothesis import strategies as st

from metier.text.normalization import normalize_texts
from metier.text.subwords import featurize_subwords


def list_features(texts, index=0):
    """Return the (key, weight) pairs of one text of a batch, in the order in which they are summed."""
    features = featurize_subwords(normalize_texts(texts))
    weights, starts = features.term_weights, features.feature_starts
    terms = weights.indices[weights.indptr[index] : weights.indptr[index + 1]]
    pairs = list(zip(features.keys.tolist(), features.feature_weights.tolist(), strict=True))
    return [pair for term in terms for pair in pairs[starts[term] : starts[term + 1]]]


@pytest.mark.parametrize(
    ("variant", "plain"),
    [
        ("Verkäufer/in (m/w/d)", "Verkaufer"),
        ("Monteurin", "Monteur"),
        ("Verkäufer/in Lebensmittel", "Verkaufer Lebensmittel"),
        ("Kaufmann/-frau", "Kaufmann"),
        ("Technische Zeichnerin", "Technischer Zeichner"),
        ("vendeur / vendeuse H/F", "vendeur"),
        ("directrice", "directeur"),
        ("employée", "employé"),
        ("operaio/a", "operaio"),
        ("saldatrice", "saldatore"),
        ("enfermera 2024", "ENFERMERO"),
        ("механик", "mehanik"),
    ],
)
def test_variant_has_the_features_of_the_plain_form(variant, plain):
    assert list_features([variant]) == list_features([plain])


@pytest.mark.parametrize(("word", "ngram_count"), [("baker", 5 + 4 + 3), ("厨师", 2 + 3 + 2), ("x", 1)])
def test_word_has_its_ngrams_itself_and_two_positions(word, ngram_count):
    assert len(dict(list_features([word]))) == ngram_count + 3


@pytest.mark.parametrize(("compound", "part"), [("Busfahrer", "Fahrer"), ("软件工程师", "工程师")])
def test_compound_shares_features_with_its_part(compound, part):
    assert len(dict(list_features([compound])).keys() & dict(list_features([part]))) >= 6


@given(st.lists(st.text("ab é/,(中ア가яъ1\0", max_size=12) | st.text(max_size=12), min_size=1, max_size=5))
def test_features_do_not_depend_on_the_batch(texts):
    for index, text in enumerate(texts):
        assert list_features(texts, index) == list_features([text])
