import re

import numpy as np
import polars as pl
import pytest

from metier import Coder, Taxonomy
from metier.metrics.calibration import Calibration
from metier.scorers.base import Scores
from metier.scorers.model_file import Model

LEAVES = ["A1", "A2", "B1", "B2"]


class TitleParsingScorer:
    """A fake scorer that parses the four leaves' probabilities from the title, as in "job 70 20 5 5"."""

    def score(self, jobs):
        odds = np.array([(re.findall(r"\d+", title) or [0] * 4)[:4] for title in jobs.titles], np.float32)
        return Scores(np.log(odds + 1e-9), (odds.sum(axis=1) > 0).astype(float))


@pytest.fixture(scope="session")
def create_coder():
    codes = ["A", "B", *LEAVES]
    nodes = {
        "code": codes,
        "title": [f"Trade {code}" for code in codes],
        "parent": [None, None, *"AABB"],
        "level": ["group"] * 2 + ["leaf"] * 4,
        "uri": [f"urn:trade:{code}" for code in codes],
    }
    taxonomy = Taxonomy.build(
        name="trades", release="1", language="en", levels=["group", "leaf"], nodes=pl.DataFrame(nodes)
    )
    model = Model(taxonomy, Calibration(1.0, (1.0, 1.0)), "spelled", {})
    return lambda overrides: Coder(
        model, TitleParsingScorer(), {key: taxonomy.node_indices[code] for key, code in overrides.items()}
    )


@pytest.fixture(scope="session")
def coder(create_coder):
    return create_coder({})


@pytest.fixture(scope="session")
def overconfident_rows():
    """Rows whose labels follow the coder's probabilities at a temperature of 2."""
    rng = np.random.default_rng(0)
    odds = (rng.dirichlet([0.25] * 4, 3000) * 1000).astype(int) + 1
    labels = (np.log(odds) / 2 + rng.gumbel(size=odds.shape)).argmax(axis=1)
    titles = ["job " + " ".join(map(str, row)) for row in odds]
    return pl.DataFrame({"title": titles, "code": np.array(LEAVES)[labels]})


@pytest.fixture
def labelled_file(tmp_path):
    """Titles for the built-in model, with the last label wrong on purpose."""
    path = tmp_path / "labelled.csv"
    path.write_text(
        "title,code\nregistered nurse,29-1141\nelectrician,47-2111.00\nsoftware developer,15-0000\n"
        "retired,41-2011\ndental hygienist,23-1011\n"
    )
    return path
