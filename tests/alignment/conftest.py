import zlib

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from metier.alignment.aligner import Aligner
from metier.cli.app import app
from metier.numeric.fixed_point import normalize_rows
from metier.text.sentences import SentenceEncoder

SOURCE_CSV = """\
code,title,parent,description
F,Food,,
F1,bread baker,F,Bakes bread in ovens.
F2,pastry baker,F,Bakes pastry and cakes in ovens.
F3,cook,F,Cooks meals in a kitchen.
T,Transport,,
T1,bus driver,T,Drives a bus with passengers.
T2,lorry driver,T,Drives a lorry with freight.
T3,lighthouse keeper,T,Tends lamps beside stormy seas.
"""
TARGET_CSV = """\
code,title,parent,description
1,Food workers,,
1.1,Baker,1,Bakes bread and pastry and cakes in ovens.
1.10,Cook,1,Cooks meals in a kitchen.
2,Drivers,,
2.1,Bus driver,2,Drives a bus with passengers.
2.2,Truck driver,2,Drives a truck or lorry with freight.
3,Health workers,,
3.1,Dentist,3,Treats teeth.
"""


class FakeEncoder:
    """A random vector for each word, so that texts are similar if they share words."""

    name = fingerprint = "words"
    dimension = 256

    def __init__(self):
        self.encoded_count = 0
        self.loaded_names = []

    def encode(self, texts, max_tokens=None, progress=None):
        self.encoded_count += len(texts)
        vectors = np.zeros((len(texts), self.dimension), np.float32)
        for row, text in enumerate(texts):
            for word in text.lower().replace(".", "").split():
                vectors[row] += np.random.default_rng(zlib.crc32(word.encode())).normal(size=self.dimension)
        return normalize_rows(vectors)


@pytest.fixture
def encoder(monkeypatch):
    fake_encoder = FakeEncoder()

    def load_encoder(name):
        fake_encoder.loaded_names.append(name)
        return fake_encoder

    monkeypatch.setattr(SentenceEncoder, "load", load_encoder)
    return fake_encoder


@pytest.fixture
def taxonomy_paths(tmp_path, encoder):
    paths = tmp_path / "ours.csv", tmp_path / "theirs.csv"
    for path, text in zip(paths, (SOURCE_CSV, TARGET_CSV), strict=True):
        path.write_text(text, encoding="utf-8")
    return paths


@pytest.fixture
def aligner(taxonomy_paths):
    return Aligner.load(*taxonomy_paths)


@pytest.fixture
def add_verdicts():
    """Write verdicts, keyed by source and target, into a table of proposals."""

    def update_table(table, verdicts):
        rows = pl.DataFrame(
            [(*pair, text) for pair, text in verdicts.items()],
            ["source_code", "target_code", "verdict"],
            orient="row",
        )
        return table.update(rows, on=["source_code", "target_code"], how="full")

    return update_table


@pytest.fixture
def run_align(taxonomy_paths):
    """Run `metier align` in this process, where the encoder is patched."""
    return lambda *arguments: CliRunner().invoke(
        app, ["align", *map(str, (*taxonomy_paths, *arguments))], catch_exceptions=False
    )
