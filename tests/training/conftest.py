from itertools import product

import polars as pl
import pytest

from metier import Taxonomy, train

TRADES = {
    "111": ("nurse", "patients wards dressings"),
    "112": ("dentist", "teeth fillings braces"),
    "121": ("teacher", "pupils lessons homework"),
    "211": ("welder", "steel seams torches"),
    "212": ("plumber", "pipes boilers drains"),
    "3": ("soldier", "patrols drills barracks"),
}
GROUPS = {"1": "care", "11": "health", "12": "schooling", "2": "crafts", "21": "metalwork"}


@pytest.fixture(scope="session")
def trade_taxonomy(tmp_path_factory):
    """An unbalanced tree. No posting has the code 213."""
    titles = GROUPS | {code: title for code, (title, _) in TRADES.items()} | {"213": "locksmith"}
    path = tmp_path_factory.mktemp("taxonomy") / "trade_taxonomy.csv"
    rows = [(code, title, code[:-1]) for code, title in titles.items()]
    pl.DataFrame(rows, ["code", "title", "parent"], orient="row").write_csv(path)
    return Taxonomy.load(path)


@pytest.fixture(scope="session")
def postings():
    ranks, regions = ("senior", "junior", "night", "trainee", "relief"), ("north", "south", "east", "town")
    rows = [
        (f"{rank} {title}", f"<p>Work with {keywords} in the {region}, as {rank} staff.</p>", code)
        for (code, (title, keywords)), rank, region in product(TRADES.items(), ranks, regions)
    ]
    return pl.DataFrame(rows, ["title", "description", "code"], orient="row")


@pytest.fixture(scope="session")
def train_small_model():
    import torch

    def run_training(rows, settings=None, **options):
        small_settings = {
            "dimension": 32,
            "epochs": 6,
            "batch_size": 8,
            "n_sample": 32,
            "pretrained": "none",
            "refit": False,
        }
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            return train(rows, settings=small_settings | (settings or {}), **options)
        finally:
            torch.set_num_threads(thread_count)

    return run_training


@pytest.fixture(scope="session")
def classifier(train_small_model, postings, trade_taxonomy):
    return train_small_model(postings, {"epochs": 12, "patience": 12}, taxonomy=trade_taxonomy)
