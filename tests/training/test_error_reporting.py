import polars as pl
import pytest

from metier import MetierError
from metier.training import trainer
from metier.training.graph import read_graph


def test_calibration_error_is_not_reported_as_too_few_rows(
    train_small_model, postings, trade_taxonomy, monkeypatch
):
    def raise_error(*arguments, **options):
        raise MetierError("The scores are not finite.")

    monkeypatch.setattr(trainer, "recalibrate_from_arrays", raise_error)
    with pytest.raises(MetierError, match="not finite"):
        train_small_model(postings, {"epochs": 1}, taxonomy=trade_taxonomy)


@pytest.mark.parametrize("faulty_row", [("999", "112", "1"), ("111", "112", "many")])
def test_graph_rows_count_from_one_in_a_table_and_by_line_in_a_file(trade_taxonomy, tmp_path, faulty_row):
    edges = pl.DataFrame([("111", "121", "2"), faulty_row], ["source", "target", "weight"], orient="row")
    with pytest.raises(MetierError, match=r"row 2\b"):
        read_graph(edges, trade_taxonomy)
    path = tmp_path / "edges.csv"
    path.write_text(f"Job moves\n\n{edges.write_csv()}")
    with pytest.raises(MetierError, match=r"row 5\b"):
        read_graph(path, trade_taxonomy)
