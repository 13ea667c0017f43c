import numpy as np
import polars as pl
import pytest

from metier import MetierError, tabulate
from metier.tabulation import draw_audit
from metier.tabulation.estimation import AuditRows, CellTotals, estimate_counts


@pytest.fixture(scope="module")
def audit(population):
    return draw_audit(population).with_columns(checked_code="true_code")


@pytest.mark.parametrize("is_weighted", [False, True])
def test_repeated_audits_are_unbiased_and_cover_the_true_counts(population, is_weighted):
    true_cells, coded_cells = (
        population[name].rank("dense").to_numpy() - 1 for name in ("true_code", "occupation_code")
    )
    weights = population["weight"].to_numpy() if is_weighted else np.ones(population.height)
    cells = CellTotals(np.zeros(3, int), np.bincount(coded_cells, weights), np.bincount(coded_cells))
    true_counts = np.bincount(true_cells, weights)
    rng = np.random.default_rng(0)
    samples = (rng.choice(population.height, 200, replace=False) for _ in range(400))
    estimates = [
        estimate_counts(cells, AuditRows(coded_cells[s], true_cells[s], weights[s])) for s in samples
    ]
    counts, low, high = np.array(estimates).swapaxes(0, 1)
    assert counts.mean(axis=0) == pytest.approx(true_counts, rel=0.01)
    assert ((low <= true_counts + 1e-6) & (true_counts <= high + 1e-6)).mean(axis=0).min() >= 0.92


def test_an_audit_of_all_rows_gives_the_true_counts(population):
    result = tabulate(population, by="region", audit=population.with_columns(checked_code="true_code"))
    expected = tabulate(population, by="region", code="true_code")["count"].to_list()
    assert [column.to_list() for column in result["count", "count_low", "count_high"]] == [expected] * 3


def test_corrections_keep_each_total_and_are_not_negative(population, audit):
    jobs = population.with_columns(bucket=pl.col("id") % 300)
    audit = audit.with_columns(bucket=pl.col("id") % 300)
    result = tabulate(jobs, by="bucket", weight="weight", audit=audit)
    totals = result.group_by("bucket").agg(pl.col("count").sum())
    assert dict(totals.rows()) == pytest.approx(dict(jobs.group_by("bucket").agg(pl.sum("weight")).rows()))
    assert result["count"].is_between(result["count_low"], result["count_high"]).all()
    assert result["count_low"].min() >= 0


def test_a_group_without_audit_rows_has_the_widest_interval():
    jobs = pl.DataFrame({"region": ["a"] * 50 + ["b"] * 50, "occupation_code": "29-1141"})
    result = tabulate(jobs, by="region", audit=jobs.head(5).with_columns(checked_code="occupation_code"))
    assert result["count", "count_low", "count_high"].row(1) == (50, 0, 50)


def test_checked_codes_may_be_new_none_or_alternatives():
    jobs = pl.DataFrame({"occupation_code": ["29-1141"] * 30})
    audit = jobs.head(3).with_columns(checked_code=pl.Series(["None", "47-2152", "15-1252 | 29-1141"]))
    result = tabulate(jobs, audit=audit)
    assert result["occupation_code", "count"].rows() == [("29-1141", 10), ("47-2152", 10), (None, 10)]


def test_an_audit_of_uncoded_rows_is_coded_like_the_input():
    jobs = pl.DataFrame({"title": ["nurse"] * 20})
    audit = jobs.head(2).with_columns(checked_code=pl.Series(["29-1141", "29-2061"]))
    assert tabulate(jobs, audit=audit)["count"].to_list() == [10, 10]


def test_an_ambiguous_audit_takes_the_inputs_date_order():
    jobs = pl.DataFrame({"posted": ["01/02/2025", "13/02/2025"], "occupation_code": "29-1141"})
    audit = jobs.head(1).with_columns(checked_code="occupation_code")
    assert tabulate(jobs, by="posted:month", audit=audit)["posted"].to_list() == ["2025-02"]


def test_the_sample_is_independent_of_the_batch_size(population, audit, monkeypatch):
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 150)
    assert draw_audit(population)["id"].equals(audit["id"])


def test_the_sample_is_uniform_over_all_rows(population, audit):
    assert audit["id"].n_unique() == 400
    assert audit["id"].mean() == pytest.approx(population["id"].mean(), rel=0.1)
    assert (audit["occupation_status"] == "review").mean() == pytest.approx(0.19, abs=0.06)


def test_the_sample_has_no_reposts(population):
    assert draw_audit(population, repost_key="region").height == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.filter(occupation_status="coded"), "not a random sample"),
        (lambda rows: rows.filter(occupation_status="review"), "not a random sample"),
        (lambda rows: rows.with_columns(checked_code=None), "no checked_code on 400"),
        (lambda rows: rows.with_columns(checked_code=pl.lit("29-0000")), "broader than the level"),
        (lambda rows: rows.with_columns(checked_code=pl.lit("nurse")), '"nurse" in the column'),
        (lambda rows: rows.with_columns(population_size=5000), "drawn from 5,000 rows"),
        (lambda rows: rows.with_columns(occupation_model=pl.lit("soc 2018 other")), "coded by"),
        (lambda rows: rows.with_columns(region=pl.lit("east")), 'region "east"'),
        (lambda rows: rows.drop("region"), "lacks these columns"),
        (lambda rows: rows.clear(), "no rows"),
    ],
)
def test_an_invalid_audit_is_refused(population, audit, change, message):
    with pytest.raises(MetierError, match=message):
        tabulate(population, by="region", audit=change(audit))
