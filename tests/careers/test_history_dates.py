import polars as pl
import pytest

from metier.careers.histories import read_histories


@pytest.mark.parametrize("starts", [["2019-11-02", "2012-01-10"], ["43771", "40918"], [43771.5, 40918.0]])
def test_falling_start_dates_reverse_the_jobs(starts):
    (person,), _ = read_histories(pl.DataFrame({"title": ["Nurse", "Cook"], "start": starts}))
    assert [job.title for job in person.jobs] == ["Cook", "Nurse"]
