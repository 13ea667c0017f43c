from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from metier import Careers, Coder, Crosswalk, Taxonomy

TITLES = ["Sr. Java Dev", "analyst", "retired", "", "asdfgh", "<b>Baker</b>", "看护", "nurse " * 500]


@pytest.fixture(scope="module")
def coder():
    return Coder.load()


def as_json(answer):
    groups = {name: [entry._asdict() for entry in getattr(answer, name)] for name in ("alternatives", "path")}
    return answer._asdict() | groups


@pytest.mark.parametrize("options", [{}, {"top": 3, "all_levels": True}, {"level": 1, "min_confidence": 0.8}])
def test_answers_match_the_library(server, coder, options):
    expected = list(map(as_json, coder.code(TITLES, **options)))
    assert server.post("code/batch", titles=TITLES, **options)["answers"] == expected
    assert [server.post("code", title=title, **options) for title in TITLES] == expected


def test_skill_levels_are_in_answers_and_in_decided_rows(server):
    options = {"model": "isco", "skill_level": True}
    assert server.post("code", title="baker", **options)["skill_level"] == 2
    answers = server.post("code/batch", titles=["baker", ""], **options)["answers"]
    assert [answer["skill_level"] for answer in answers] == [2, None]
    review = server.code_file("title\nbaker\nqwrtzp\n", **options)
    server.save_decision(review, 1, code="2221")
    coded = server.send_request("GET", f"code-reviews/{review['id']}/downloads/coded")
    assert pl.read_csv(coded.content)["occupation_skill_level"].to_list() == [2, 4]


def test_an_empty_batch_has_no_answers(server):
    assert server.post("code/batch", titles=[], top=3, all_levels=True) == {"answers": []}


def test_concurrent_requests_each_get_the_correct_answer(server, coder):
    jobs = [(title, top) for title in TITLES * 4 for top in (1, 2)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda job: server.post("code", title=job[0], top=job[1]), jobs))
    assert answers == [as_json(coder.code(title, top=top)) for title, top in jobs]


def test_descriptions_and_context_reach_the_coder(server, coder):
    job = {"description": "Teach algebra to teenagers.", "context": "high school"}
    expected = as_json(coder.code("teacher", **job))
    assert server.post("code", title="teacher", **job) == expected
    lists = {f"{name}s": [text] for name, text in job.items()}
    assert server.post("code/batch", titles=["teacher"], **lists)["answers"] == [expected]


def test_an_explanation_matches_the_library(server, coder):
    expected, actual = coder.explain("nurse recruiter"), server.post("explain", title="nurse recruiter")
    assert actual["examples"] == expected.examples
    assert actual["evidence"] == [term._asdict() for term in expected.evidence]


def test_a_taxonomy_can_be_searched_and_traversed(server):
    assert server.get("taxonomies/soc/search", q="pastry") == Taxonomy.load("soc").search("pastry").to_dicts()
    assert [actual["title"] for actual in server.get("taxonomies/soc/search", q="51-3011")] == ["Bakers"]
    assert len(server.get("taxonomies/soc")["children"]) == 23
    baker = server.get("taxonomies/soc/codes/51-3011")
    assert [node["code"] for node in baker["path"]] == ["51-0000", "51-3000", "51-3010", "51-3011"]
    assert baker["titles"]
    assert baker["keywords"]


@pytest.mark.parametrize("options", [{}, {"expand": True}])
def test_conversion_matches_the_library(server, crosswalk_file, options):
    codes = ["G1", "G2", "G9", None]
    rows = server.post("convert", codes=codes, crosswalks=["grades"], **options)["rows"]
    assert pl.DataFrame(rows).drop("index").to_dicts() == (
        Crosswalk.load(crosswalk_file).convert(codes, **options).to_dicts()
    )


def test_a_search_at_a_level_returns_only_codes_of_that_level(server):
    actual = [entry["code"] for entry in server.get("taxonomies/soc/search", q="bakers", level="detailed")]
    assert actual[0] == "51-3011"
    assert not {"51-3010", "51-3011.00"} & set(actual)
    assert server.get("taxonomies/soc/search", q="qwrtzp", level="detailed") == []


@pytest.mark.parametrize(
    ("query", "expected"), [("51-3020", ["51-3021", "51-3022", "51-3023"]), ("29-1141.01", ["29-1141"])]
)
def test_a_search_for_a_code_of_another_level_returns_codes_of_the_requested_level(server, query, expected):
    matches = server.get("taxonomies/soc/search", q=query, level="detailed")
    assert [match["code"] for match in matches] == expected


def test_codes_roll_up_without_a_crosswalk(server):
    [row] = server.post("convert", codes=["151252"], taxonomy="soc", level="major")["rows"]
    assert row["converted_code"] == "15-0000"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("code", {"titel": "baker"}, 422, "titel"),
        ("code", {"title": "baker", "level": "deep"}, 422, "major, minor"),
        ("code", {"title": "\ud800"}, 422, "title"),
        ("code", {"title": "baker", "model": "noc"}, 404, "It has: soc"),
        ("code/batch", {"titles": ["a", "b"], "contexts": ["c"]}, 422, "2 titles but 1"),
        ("code/batch", {"titles": ["a"] * 10_001}, 422, "10000"),
        ("convert", {"codes": ["G1"], "crosswalks": ["grades"], "titles": []}, 422, "1 codes but 0"),
    ],
)
def test_bad_requests_name_their_cause(server, path, body, status, cause):
    response = server.send_request("POST", path, json=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_the_named_model_is_the_default_and_has_the_overrides(start_server, coder, tmp_path):
    coder.save(tmp_path / "ours.metier")
    (tmp_path / "fixed.csv").write_text("title,code\nsandwich wizard,35-3023\n")
    options = "--model", tmp_path / "ours.metier", "--overrides", tmp_path / "fixed.csv"
    with start_server(tmp_path / "data", *options) as server:
        assert [model["name"] for model in server.get("catalogue")["models"]][:3] == ["ours", "soc", "isco"]
        assert server.post("code", title="Sandwich Wizard")["status"] == "override"
        assert server.post("code", title="Sandwich Wizard", model="soc")["status"] != "override"


def test_career_moves_match_the_library(server):
    careers = Careers.load()
    expected = careers.moves("dental assistant", top=3, higher_pay=True).to_dicts()
    assert (
        server.get("careers/moves", occupation="dental assistant", top=3, higher_pay=True)["moves"]
        == expected
    )
    expected_path = careers.path("cashier", "accountant").to_dicts()
    assert server.get("careers/path", start="cashier", end="accountant")["moves"] == expected_path


def test_an_element_lists_the_occupation_that_links_to_it(server):
    baker = server.get("careers/occupation", occupation="baker")
    assert len(baker["edges"]) == Careers.load().graph("baker").height
    occupations = server.get("careers/element", target=baker["edges"][0]["target"])["largest"]
    assert baker["code"] in [entry["code"] for entry in occupations]
