import io
import subprocess
import sys

import polars as pl
import pytest

from metier.storage import PACKAGE_DATA

EXAMPLE = PACKAGE_DATA / "examples" / "postings.csv"


def parse_csv(text):
    return pl.read_csv(io.StringIO(text), infer_schema=False)


def test_the_example_is_coded_with_its_columns_unchanged(run_metier):
    result = run_metier("code", EXAMPLE)
    coded, original = parse_csv(result.stdout), pl.read_csv(EXAMPLE, infer_schema=False)
    assert coded[original.columns].equals(original)
    assert coded["occupation_code"][:3].to_list() == ["13-2011", "29-1141", "15-1252"]
    assert result.stderr.startswith(f"{original.height} rows")


def test_titles_come_from_a_pipe_or_an_option(run_metier):
    piped = parse_csv(run_metier("code", "-", stdin="baker\nManager, Human Resources\n").stdout)
    typed = parse_csv(run_metier("code", "--text", "baker", "-t", "Manager, Human Resources").stdout)
    assert piped.equals(typed)
    assert piped["occupation_code"].to_list() == ["51-3011", "11-3121"]


def test_options_reach_the_coder(run_metier, tmp_path):
    (tmp_path / "jobs.csv").write_text("Name;Town\nbaker;Leeds\nwizard;York\n")
    (tmp_path / "fixed.csv").write_text("Job Title,Code\nWizard,27-2099\n")
    options = ["--title", "name", "--level", "minor", "--all-levels", "--overrides", tmp_path / "fixed.csv"]
    assert run_metier("code", tmp_path / "jobs.csv", "-o", tmp_path / "out.parquet", *options).returncode == 0
    coded = pl.read_parquet(tmp_path / "out.parquet")
    assert coded.select("occupation_code", "occupation_code_major", "occupation_status").rows() == [
        ("51-3000", "51-0000", "coded"),
        ("27-2000", "27-0000", "override"),
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--title", "job"], "Its columns are: id, title, description"),
        (["--top", "0"], "--top must be a whole number from 1 to 100"),
        (["--min-confidence", "80"], "from 0 to 1"),
        (["--model", EXAMPLE], "not a Metier model"),
        (["--model", "a", "--taxonomy", "soc"], "not both"),
        (["--text", "baker"], "either"),
    ],
)
def test_bad_options_give_a_message_and_no_output(run_metier, tmp_path, options, message):
    result = run_metier("code", EXAMPLE, "-o", tmp_path / "out.csv", *options)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_title_given_as_a_file_gets_advice(run_metier):
    assert '--text "night nurse"' in run_metier("code", "night nurse").stderr


def test_explain_prints_the_path(run_metier):
    assert "51-3000  Food Processing Workers" in run_metier("explain", "baker").stdout


def test_the_main_job_loads_no_heavy_library_and_opens_no_socket():
    script = (
        "import sys; sys.addaudithook(lambda event, _: event.startswith('socket.') and sys.exit(event));"
        "from metier.cli.app import app; app(['code', sys.argv[1]], standalone_mode=False);"
        "assert not {'torch', 'numba', 'onnxruntime', 'pandas', 'pyarrow'} & set(sys.modules);"
        "assert 'metier.cli.train' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", script, EXAMPLE], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
