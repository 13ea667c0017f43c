import polars as pl

from metier import Crosswalk
from metier.crosswalk.converter import ConversionOptions, Converter


def test_rows_go_to_stdout_and_the_summary_to_stderr(run_metier, soc_file):
    rows = "id,soc\n01,151131\n02,15-1132\n03,99-9999\n04,\n05,99-9999\n"
    result = run_metier("convert", "-", "--crosswalk", soc_file, stdin=rows)
    assert result.returncode == 0
    assert result.stdout.splitlines()[1] == "01,151131,15-1251,Computer Programmers,converted,,"
    assert "2010 SOC to 2018 SOC, 5 rows: 1 converted, 1 ambiguous, 2 unmapped, 1 empty." in result.stderr
    assert '"151131" as 15-1131 (row 2)' in result.stderr
    assert '"99-9999" is not a known code (rows 4, 6)' in result.stderr


def test_summary_states_the_direction_if_codes_match_both_sides(run_metier, soc_file):
    result = run_metier("convert", "-", "--crosswalk", soc_file, stdin="code\n29-1141\n")
    assert "read as 2010 SOC" in result.stderr
    assert "use --reverse." in result.stderr


def test_wrong_direction_fails_without_output(run_metier, soc_file, tmp_path):
    result = run_metier(
        "convert", "-", "--crosswalk", soc_file, "-o", tmp_path / "out.csv", stdin="code\n15-1252\n"
    )
    assert result.returncode == 1
    assert "Use --reverse to convert the other way, or --forward to" in result.stderr
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "out.csv").exists()


def test_crosswalk_is_not_overwritten(run_metier, soc_file):
    assert "also an input" in run_metier("convert", "-", "--crosswalk", soc_file, "-o", soc_file).stderr


def test_batched_conversion_equals_whole_table_conversion(write_file):
    crosswalk = Crosswalk.load(write_file("isco,team\n011,army\n11,board\n141,a\n251,a\n251,b\n331,c\n"))
    table = pl.DataFrame(
        {"code": ["11", "141", "251", "?", "331", "?"], "n": ["1,000", "2", "3", "4", "5.5", "6"]}
    )
    converter = Converter(
        crosswalk, ConversionOptions(count=["n"]), lambda: table.iter_slices(1), table.columns
    )
    streamed = pl.concat(converter.convert_batches(table.iter_slices(2)))
    assert streamed.equals(crosswalk.convert(table, count="n"))
    assert streamed.select("converted_code", "n").row(0) == ("army", 1000)
    assert '  "?" is not a known code (rows 4, 6)' in converter.format_summary()
