import subprocess
import sys
from datetime import date

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from metier.errors import MetierError
from metier.tables import (
    add_columns,
    append_columns,
    cast_to_text,
    find_column,
    find_text_columns,
    to_native,
    to_polars,
)

NEW = pl.DataFrame({"code": ["29-1141", None], "confidence": [0.5, None]})


def find_title(columns, requested_name=None, **options):
    return find_column(
        columns, requested_name, names=["title", "job title"], option="`title`", source="in.csv", **options
    )


def test_a_column_is_found_regardless_of_case_spaces_and_underscores():
    assert find_title(["id", " JOB_TITLE "]) == " JOB_TITLE "
    assert find_title(["id", "Job Name"], "jobname") == "Job Name"
    assert find_title(["Title", "title"], "title") == "title"
    assert find_title(["id", "Beruf"], fallback=["Beruf"]) == "Beruf"
    assert find_title(["id"], required=False) is None


def test_a_missing_column_lists_the_others():
    with pytest.raises(MetierError) as error:
        find_title(["Job Name", "City"], fallback=["Job Name", "City"])
    assert (
        str(error.value)
        == 'in.csv has no column "title". Its columns are: Job Name, City.\nChoose one with `title`.'
    )
    with pytest.raises(MetierError, match='no column "role"'):
        find_title(["Beruf"], "role", required=False, fallback=["Beruf"])


@pytest.mark.parametrize("columns", [["title", "Job Title"], ["title", "title (2)"]])
def test_several_candidates_need_a_choice(columns):
    with pytest.raises(MetierError, match="several columns"):
        find_title(columns)


def test_text_columns_hold_words():
    cells = {
        "id": ["A-17", "9f3c2b7a-aa01-4c55-bf0e-0123456789ab"],
        "posted": ["3 March 2024", "2024-03-04T10:00:00Z"],
        "link": ["https://example.org/nurse", "jobs@example.org"],
        "open": ["yes", "no"],
        "pay": [1, 2],
        "empty": [None, " "],
        "job": ["RN", "3D artist"],
        "beruf": ["看護師", None],
    }
    assert find_text_columns(pl.DataFrame(cells)) == ["job", "beruf"]


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([1400.0, 0.5, float("nan"), None], ["1400", "0.5", None, None]),
        ([date(2021, 11, 1)], ["2021-11-01"]),
        ([["é"], None], ['["é"]', None]),
        ([None], [None]),
    ],
)
def test_any_type_reads_as_text(cells, texts):
    assert cast_to_text(pl.Series(cells)).to_list() == texts


def test_a_users_column_with_our_name_is_kept():
    frame = add_columns(pl.DataFrame({"code": [1, 2], "code_input": [3, 4]}), NEW)
    assert frame.row(0, named=True) == {
        "code_input2": 1,
        "code_input": 3,
        "code": "29-1141",
        "confidence": 0.5,
    }


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame, pd.DataFrame, pa.table])
def test_the_kind_of_table_given_comes_back(kind):
    table = kind({"title": ["Nurse", None], "code": [1, 2]})
    result = append_columns(table, NEW)
    assert type(result) is type(to_native(table, NEW)) is type(table)
    assert to_polars(result).rows() == [("Nurse", 1, "29-1141", 0.5), (None, 2, None, None)]
    assert to_polars(table).columns == ["title", "code"]
    with pytest.raises(MetierError, match='no column "job"'):
        to_polars(table, ["job"])


def test_pandas_keeps_its_index_and_types():
    table = pd.DataFrame({"title": ["Nurse", 12.0], 7: pd.Categorical(["a", "b"])}, index=["x", "x"])
    before = table.copy()
    pd.testing.assert_frame_equal(append_columns(table, NEW).iloc[:, :2], before)
    pd.testing.assert_frame_equal(table, before)
    assert to_polars(table).rows(named=True) == [{"title": "Nurse", "7": "a"}, {"title": "12", "7": "b"}]


def test_pandas_needs_no_pyarrow():
    script = """
import sys
class NoArrow:
    def find_spec(self, name, *rest):
        if name == "pyarrow":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoArrow())
import pandas as pd, polars as pl
from metier.tables import append_columns, to_polars
table = pd.DataFrame({"a": ["x", None], "b": ["x", 1], "c": pd.array([1, None])})
table["d"] = pd.Categorical(["u", None])
print(to_polars(append_columns(table, pl.DataFrame({"e": ["y", None]}))).rows())
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout.strip() == "[('x', 'x', 1, 'u', 'y'), (None, '1', None, None, None)]", result.stderr


def test_anything_else_is_refused():
    with pytest.raises(MetierError, match="got dict"):
        to_polars({"title": ["Nurse"]})
