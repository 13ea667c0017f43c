import numpy as np
import polars as pl
import pytest

from metier import Taxonomy
from metier.matching import matcher
from metier.matching.spelling import count_ngrams
from metier.numeric.fixed_point import normalize_rows
from metier.text.normalization import compute_title_keys

STAFF = {
    "11": ("Baker", "Kneads dough and bakes bread in ovens."),
    "12": ("Chef de partie", "Runs one section of a restaurant kitchen, and prepares sauces."),
    "21": ("Welder", "Joins steel plates with a torch."),
    "22": ("Electrician", "Installs wiring, sockets and fuses."),
    "23": ("Mechanic", "Repairs engines and brakes."),
    "31": ("Nurse", "Gives medicine to patients on a ward."),
    "32": ("Dentist", "Drills and fills teeth."),
    "41": ("Project manager", "Plans budgets and deadlines."),
    "42": ("Receptionist", "Greets visitors and answers the telephone."),
    "51": ("Bus driver", "Carries passengers along a route."),
}
# A substitute for the built-in titles.
REFERENCE_TITLES = {
    "a": ("Nurse", "RN"),
    "b": ("Welder", "MIG operator"),
    "c": ("Bus driver", "Coach captain"),
    "d": ("Astronaut", "Space pilot"),
    "e": ("Baker", "Pastry maker"),
    "f": ("Dentist", "Dental surgeon"),
    "g": ("Project manager", "Programme lead"),
    "h": ("Electrician", "Mechanic of wiring"),
}


class FakeEncoder:
    """Sums a random vector for each character n-gram."""

    dimension = 96

    def __init__(self, name="fake"):
        self.name = self.fingerprint = name
        self.encoded = []
        self._vectors = np.random.default_rng(0).normal(size=(4099, self.dimension)).astype(np.float32)

    def encode(self, texts, *, max_tokens=64, progress=None):
        self.encoded += texts
        ngrams = count_ngrams(compute_title_keys(texts))
        rows = [self._vectors[ngrams[[row]].indices % 4099].sum(axis=0) for row in range(len(texts))]
        return normalize_rows(np.array(rows, np.float32).reshape(-1, self.dimension))

    def readable(self, texts):
        is_multilingual = "multi" in self.name
        return np.array([is_multilingual or max(text, default="") < "\u0370" for text in texts], np.float32)

    def whole_words(self):
        return ["we", "are", "you", "will", "the", "and", "with", "company", "hospital", "night", "garage"]


def create_taxonomy(titles, *, language="en", descriptions=None, terms=None):
    nodes = pl.DataFrame({"code": list(titles), "title": list(titles.values())})
    nodes = nodes.with_columns(
        level=pl.lit("job"), description=pl.Series(descriptions or [None] * len(titles))
    )
    others = terms and pl.DataFrame({"code": list(terms), "kind": "other", "text": list(terms.values())})
    return Taxonomy.build(
        name="own", release="1", language=language, levels=["job"], nodes=nodes, terms=others
    )


@pytest.fixture
def build_taxonomy():
    return create_taxonomy


@pytest.fixture
def fake_encoder():
    return FakeEncoder


@pytest.fixture
def staff():
    return create_taxonomy(
        {code: row[0] for code, row in STAFF.items()}, descriptions=[row[1] for row in STAFF.values()]
    )


@pytest.fixture
def small_builtin(monkeypatch, tmp_path):
    """Use an empty data directory, and eight occupations instead of the built-in ones."""
    titles, others = ({code: row[column] for code, row in REFERENCE_TITLES.items()} for column in (0, 1))
    builtin = create_taxonomy(titles, terms=others)
    monkeypatch.setattr(matcher, "read_soc", lambda: builtin)
    monkeypatch.setenv("METIER_HOME", str(tmp_path))
    return builtin
