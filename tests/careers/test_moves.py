import polars as pl
import pytest

from metier import Careers, MetierError


def test_a_move_comes_with_its_reasons_and_statistics(careers):
    moves = careers.moves("job a00", top=100, by="likelihood")
    assert "A00" not in moves["target_code"]
    assert moves["target_code"][0] in ("A01", "A02")
    assert moves["score"].sum() == pytest.approx(1, abs=1e-3)
    near, far = (moves.filter(target_code=code).row(0, named=True) for code in ("A02", "A07"))
    assert near["shared_skills"] == ["Subject A"]
    assert near["shared_activities"] == ["Duty A2"]
    assert near["to_learn"] == ["Duty A3", "Duty A4"]
    assert near["barrier"] is None
    assert near["shared_group"] == "Field A"
    assert far["median_wage_change"] == 14_000
    assert far["job_zone_change"] == 2
    assert far["to_learn"][0] == "Subject A"
    assert far["barrier"] == "2 job zones more preparation"


def test_filters_hold_in_both_directions(careers):
    outgoing = careers.moves("A04", top=100, by="likelihood", higher_pay=True, max_zone_rise=0)
    assert set(outgoing["target_code"].str.tail(2)) == {"05"}
    into = careers.moves("A04", top=100, by="likelihood", into=True, higher_pay=True, max_zone_rise=0)
    assert set(into["source_code"].str.tail(2)) == {"03"}
    assert set(into["target_code"]) == {"A04"}
    assert careers.moves("A00", top=100, by="likelihood", barriers=False)["job_zone_change"].max() == 1
    assert careers.moves("A11", higher_pay=True).is_empty()


def test_a_path_is_a_chain_of_small_steps(careers):
    path = careers.path("A00", "A11", max_zone_rise=1)
    assert ["A00", *path["target_code"]] == [*path["source_code"], "A11"]
    assert path["job_zone_change"].max() == 1
    with pytest.raises(MetierError, match="no small steps"):
        careers.path("A00", "A11", max_zone_rise=0)


def test_an_occupations_graph_and_profile(careers):
    graph = careers.graph("A00")
    assert set(graph.filter(relation="related_occupation")["label"]) == {"Job A01", "Job A02"}
    assert set(graph.filter(relation="task_activity")["label"]) == {"Duty A0", "Duty A1", "Duty A2"}
    assert careers.profile("A00").filter(kind="knowledge")["label"].to_list() == ["Subject A"]


def test_a_saved_model_answers_the_same(careers, tmp_path):
    careers.save(tmp_path / "model")
    loaded = Careers.load(tmp_path / "model")
    assert loaded.moves("B03").equals(careers.moves("B03"))
    assert loaded.evaluate() == careers.evaluate()


def test_the_cached_model_is_retrained_only_if_damaged(taxonomy, tmp_path, monkeypatch):
    monkeypatch.setenv("METIER_HOME", str(tmp_path))
    messages = []
    for _ in range(2):
        Careers.load(taxonomy=taxonomy, tell=messages.append)
    next(tmp_path.glob("careers/*")).write_text("damaged")
    Careers.load(taxonomy=taxonomy, tell=messages.append)
    assert len(messages) == 2


def test_the_built_in_taxonomy_ranks_from_keywords(soc_careers):
    moves = soc_careers.moves("dental assistant", by="similarity")
    assert "no related occupations" in soc_careers.basis
    assert "licence" in moves.filter(target_code="29-1292.00")["barrier"].item()
    with pytest.raises(MetierError, match="metier taxonomy install onet"):
        soc_careers.moves("31-9091", max_zone_rise=1)


def test_specialities_and_residual_codes_do_not_fill_the_list(soc_careers):
    moves = soc_careers.moves("29-1141.01", top=1000, by="likelihood")
    assert not moves["target_code"].str.starts_with("29-1141").any()
    assert not moves["target_title"].str.ends_with("All Other").any()
    assert (
        soc_careers.moves("29-2061", top=1000, by="likelihood")["target_code"]
        .str.starts_with("29-1141")
        .sum()
        == 1
    )


@pytest.mark.parametrize(
    ("origin", "target", "expected_text"),
    [("53-4031", "53-2012.00", "pilot"), ("33-1012", "23-1023.00", "the bar")],
)
def test_a_licence_is_a_barrier(soc_careers, origin, target, expected_text):
    assert (
        expected_text
        in soc_careers.moves(origin, top=1000, by="likelihood").filter(target_code=target)["barrier"].item()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "Name an occupation"),
        ("99-9999", "not a known code"),
        ("29-1000", "is a group"),
        ("retired", "one occupation"),
    ],
)
def test_input_that_names_no_occupation_is_rejected(soc_careers, text, message):
    with pytest.raises(MetierError, match=message):
        soc_careers.moves(text)


def test_wages_come_from_an_oews_file_for_one_area(soc_careers, tmp_path):
    path = tmp_path / "state.csv"
    rows = [
        'Ohio;31-9091;"12,000";$40,000',
        "Ohio;29-1292;**;80.000,00",
        "Ohio;29-1021;5e+02;#",
        "Utah;31-9091;9;9",
    ]
    path.write_text("\n".join(["AREA_TITLE;OCC_CODE;TOT_EMP;A_MEDIAN", *rows]))
    with pytest.raises(MetierError, match=r"`area` from: Ohio, Utah"):
        soc_careers.with_wages(path)
    moves = soc_careers.with_wages(path, area="ohio").moves("31-9091", by="likelihood", higher_pay=True)
    moves = moves.sort("target_code")
    statistics = moves.select("target_code", "median_wage_change", "source_employment", "target_employment")
    assert statistics.rows() == [("29-1021.00", 40_000, 12_000, 500), ("29-1292.00", 40_000, 12_000, None)]
    with pytest.raises(MetierError, match=r"row 1: .* not a number"):
        soc_careers.with_wages(
            pl.DataFrame({"code": ["31-9091"], "employment": ["many"], "median_wage": [1]})
        )


def test_the_publishers_workbook_is_read(soc_careers, data_directory):
    attributes = soc_careers.with_wages(data_directory / "taxonomies/oews/national_M2024_dl.xlsx").occupations
    assert attributes.filter(code="11-1021.00").select("employment", "median_wage").row(0) == (
        3_584_420,
        102_950,
    )
