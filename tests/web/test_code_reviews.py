import io
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from metier import Coder

JOBS = "id,title\n001,baker\n002,xkvqz\n003,Qwrtzp!\n004,qwrtzp\n005,retired\n006,QWRTZP\n007,zzxqk\n"


def download_export(server, review, export="coded", format="csv"):
    response = server.send_request(
        "GET", f"code-reviews/{review['id']}/downloads/{export}", params={"format": format}
    )
    assert response.ok, response.text
    return response.content


def parse_csv(content):
    return pl.read_csv(content, infer_schema=False)


def test_an_unreviewed_download_is_what_the_command_writes(server, run_metier, tmp_path):
    text = "Survey of jobs;;\n\nid;Job Title;occupation_code\n007;=baker;x\n008;xkvqz;y\n"
    (tmp_path / "in.csv").write_text(text)
    run_metier("code", tmp_path / "in.csv", "--top", "2", "--all-levels", "-o", tmp_path / "out.csv")
    review = server.code_file(text, top=2, all_levels=True)
    assert download_export(server, review) == (tmp_path / "out.csv").read_bytes()


def test_a_preview_detects_the_job_columns(server):
    upload = server.upload_file("id,Job Title,duties\n1,baker,bakes\n")
    preview = server.get(f"uploads/{upload}/preview")
    assert (preview["title"], preview["description"], preview["rows"]) == (
        "Job Title",
        "duties",
        [["1", "baker", "bakes"]],
    )


def test_queue_items_are_deduplicated_and_sorted_by_frequency(server):
    review = server.code_file(JOBS)
    assert review["tally"] == {"items": 3, "items_done": 0, "rows": 5, "rows_done": 0}
    items = [server.get(f"reviews/{review['id']}/items/{number}")["item"] for number in (1, 2, 3)]
    assert [(item["content"]["title"], item["rows"]) for item in items] == [
        ("Qwrtzp!", 3),
        ("xkvqz", 1),
        ("zzxqk", 1),
    ]


def test_the_queue_has_the_users_text_when_its_column_is_named_like_an_answer(server):
    review = server.code_file(
        "occupation_title,duties\nqwrtzp,<p>xxqz &amp; zzxqk</p>\n", title="occupation_title", review_below=1
    )
    content = server.get(f"reviews/{review['id']}/items/1")["item"]["content"]
    assert (content["title"], content["without_markup"]) == ("qwrtzp", "xxqz & zzxqk")


def test_decisions_reach_the_download_as_the_exported_overrides_would(server):
    options = {"top": 2, "all_levels": True}
    review = server.code_file(JOBS, **options)
    assert server.save_decision(review, 1, code="29-1141.01").ok
    assert server.save_decision(review, 2, code="47-2031").ok
    coded = pl.read_parquet(download_export(server, review, format="parquet"))
    coder = Coder.load(overrides=parse_csv(download_export(server, review, "overrides")))
    expected = coder.code(parse_csv(JOBS.encode()), **options)
    assert coded.drop("occupation_reviewer", "occupation_decided_at").to_dicts() == expected.to_dicts()
    assert coded["occupation_reviewer"].to_list() == [None, "one", "one", "one", None, "one", None]


def test_a_verdict_that_depends_on_a_description_is_training_data_but_not_an_override(server):
    review = server.code_file(
        "title,description\nqwrtzp,xxqz one\nqwrtzp,xxqz two\nzzxqk,xxqz\nxkvqz,\n", review_below=1
    )
    assert review["tally"]["items"] == 4
    items = [server.get(f"reviews/{review['id']}/items/{number}")["item"] for number in range(1, 5)]
    numbers = {item["content"]["description"]: item["number"] for item in items}
    server.save_decision(review, numbers["xxqz one"], code="51-3011")
    server.save_decision(review, numbers["xxqz two"], code="29-1141")
    server.save_decision(review, numbers["xxqz"], code="15-1252", for_title=True)
    server.save_decision(review, numbers[""], no_code="not_working")
    assert parse_csv(download_export(server, review, "overrides"))["title", "code"].rows() == [
        ("zzxqk", "15-1252")
    ]
    training = parse_csv(download_export(server, review, "training"))
    assert dict(training["description", "code"].rows()) == {
        "xxqz one": "51-3011",
        "xxqz two": "29-1141",
        "xxqz": "15-1252",
    }
    assert parse_csv(download_export(server, review))["occupation_code", "occupation_status"].row(3) == (
        None,
        "not_working",
    )


def test_a_group_above_the_review_level_is_rejected(server):
    review = server.code_file(JOBS)
    response = server.save_decision(review, 1, code="47-0000")
    assert response.status_code == 422
    assert "group above" in response.json()["detail"]


def test_an_override_never_contradicts_a_decision_on_a_row_with_an_industry(server):
    review = server.code_file("title,industry\nqwrtzp,\nQWRTZP,bank\nzzxqk,\n", review_below=1)
    for item_number, code in enumerate(["15-1211", "13-2051", "51-3011"], 1):
        assert server.save_decision(review, item_number, code=code).ok
    response = server.send_request("GET", f"code-reviews/{review['id']}/downloads/overrides")
    assert parse_csv(response.content)["title", "code"].rows() == [("zzxqk", "51-3011")]
    assert "2 with different decisions" in response.headers["Metier-Warning"]


def test_an_overrides_download_that_would_omit_every_decision_is_an_error(server):
    review = server.code_file("title,description\nqwrtzp,xxqz one\n", review_below=1)
    assert server.save_decision(review, 1, code="51-3011").ok
    response = server.send_request("GET", f"code-reviews/{review['id']}/downloads/overrides")
    assert response.status_code == 422
    assert "1 with a description" in response.json()["detail"]


def test_a_long_file_keeps_each_decision_on_its_own_rows(server):
    titles = ["baker", "nurse", "welder", "xkvqz", "cook", "cashier", "qwrtzp"] * 20_000
    review = server.code_file("\n".join(["title", *titles]))
    server.save_decision(review, 2, code="15-1252")
    coded = pl.read_parquet(download_export(server, review, format="parquet"))
    assert coded["title"].to_list() == titles
    assert coded.filter(occupation_status="override")["title"].to_list() == ["qwrtzp"] * 20_000


@pytest.mark.parametrize("text", ["title\n", "title\nbaker\n"])
def test_a_confidently_coded_file_has_an_empty_queue_and_valid_downloads(server, text):
    review = server.code_file(text)
    assert server.get(f"reviews/{review['id']}/next", reviewer="one")["item"] is None
    assert parse_csv(download_export(server, review)).height == text.count("baker")
    assert parse_csv(download_export(server, review, "overrides")).is_empty()
    assert pl.read_excel(
        io.BytesIO(download_export(server, review, "training", "xlsx")), raise_if_empty=False
    ).is_empty()


@pytest.mark.parametrize(
    ("content", "cause"), [("", "jobs.csv is empty"), ("a,b\nbig city,red van\n", "a, b")]
)
def test_a_file_that_cannot_be_coded_fails_with_its_cause(server, content, cause):
    review = server.code_file(content)
    assert review["state"] == "failed"
    assert cause in review["message"]
    assert server.send_request("GET", f"code-reviews/{review['id']}/downloads/coded").status_code == 409


def test_concurrent_decisions_give_one_success_and_conflicts_for_the_rest(server):
    review = server.code_file(JOBS)
    with ThreadPoolExecutor(4) as pool:
        responses = list(
            pool.map(lambda name: server.save_decision(review, 1, 0, name, code="51-3011"), "abcd")
        )
    assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]
    [decision] = server.get(f"reviews/{review['id']}/history")
    assert decision["model"] == review["summary"]["model"]
    assert decision["decided_at"].endswith("+00:00")


def test_an_acknowledged_decision_survives_a_killed_server(start_server, tmp_path):
    with start_server(tmp_path / "data") as server:
        review = server.code_file(JOBS)
        assert server.save_decision(review, 1, code="51-3011").ok
        server.process.kill()
    with start_server(tmp_path / "data") as server:
        assert parse_csv(download_export(server, review))["occupation_code"][3] == "51-3011"


def test_deleting_a_review_removes_its_files(server):
    review = server.code_file(JOBS)
    assert server.send_request("DELETE", f"reviews/{review['id']}").status_code == 204
    assert server.send_request("GET", f"reviews/{review['id']}").status_code == 404
    assert not [
        *server.data_directory.rglob(review["id"]),
        *server.data_directory.rglob(review["settings"]["uploads"][0]),
    ]
