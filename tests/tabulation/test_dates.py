from datetime import date, datetime

import polars as pl
import pytest

from metier import MetierError, tabulate


def list_periods(dates, period="month", **options):
    jobs = pl.DataFrame({"posted": dates, "occupation_code": "29-1141"})
    return tabulate(jobs, by=f"posted:{period}", **options)["posted"].to_list()


@pytest.mark.parametrize(
    "value",
    [
        *(date(2025, 3, 14), datetime(2025, 3, 14, 23, 59), 20250314, "2025-03-14T23:59:00-05:00"),
        *("2025/3/4", "2025-03", "03/2025", "14.03.2025", "3/14/25 9:30 PM", "04-Mar-25", "04mar2025"),
        *("March 4th, 2025", "Tue, 04 Mar 2025 09:30:00 GMT", "Mar 2025", "03/03/2025", " 2025-03-04 "),
    ],
)
def test_common_formats_give_their_month(value):
    assert list_periods([value, None]) == ["2025-03", None]


@pytest.mark.parametrize(("period", "expected"), [("quarter", ["2025-Q1", "2025-Q2"]), ("year", ["2025"])])
def test_longer_periods_merge_months(period, expected):
    assert list_periods(["2025-03-31", "2025-04-01"], period) == expected


def test_an_ambiguous_date_names_the_option():
    with pytest.raises(MetierError, match=r'"01/02/2025".*ambiguous.*`date_order` dmy or mdy'):
        list_periods(["01/02/2025"])


@pytest.mark.parametrize(
    ("date_order", "expected"), [("dmy", "2003-02"), ("mdy", "2003-01"), ("ymd", "2001-02")]
)
def test_date_order_resolves_an_ambiguous_date(date_order, expected):
    assert list_periods(["01/02/03"], date_order=date_order) == [expected]


def test_the_order_of_day_and_month_does_not_matter_for_years():
    assert list_periods(["01/02/2025"], "year") == ["2025"]


def test_a_later_batch_resolves_the_order(monkeypatch):
    monkeypatch.setattr("metier.tables.table.BATCH_ROWS", 2)
    assert list_periods(["01/02/2025"] * 5 + ["13/02/2025"]) == ["2025-02"]


def test_mixed_orders_are_refused():
    with pytest.raises(MetierError, match=r"row 2.*not in the order dmy"):
        list_periods(["13/02/2025", "02/13/2025"])


@pytest.mark.parametrize("value", ["2025-02-30", "yesterday", "45730", "2025", "Mar 25"])
def test_a_value_without_a_valid_month_is_refused(value):
    with pytest.raises(MetierError, match="is not a date"):
        list_periods([value])
