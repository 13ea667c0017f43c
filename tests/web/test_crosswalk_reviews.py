import polars as pl
import pytest
from filelock import FileLock

from metier import Crosswalk, align


def download_export(server, review, format):
    response = server.send_request(
        "GET", f"crosswalk-reviews/{review['id']}/download", params={"format": format}
    )
    assert response.ok, response.text
    return response.content


def test_verdicts_persist_across_proposal_rounds_and_are_exported(server, create_crosswalk_review, tmp_path):
    review = create_crosswalk_review()
    route = f"crosswalk-reviews/{review['id']}"
    driver = server.get(f"reviews/{review['id']}/items/3")["item"]
    assert [entry["code"] for entry in driver["content"]["candidates"]] == ["T3", "T4"]

    assert server.save_decision(review, 1, links={"T4": "broader"}, no_match=True).status_code == 422
    assert server.save_decision(review, 1, links={"T9": "exact"}).status_code == 422
    assert server.save_decision(review, 1, links={"T4": "broader"}).json()["item"]["is_done"]
    assert server.save_decision(review, 2, no_match=True).json()["item"]["is_done"]
    assert not server.save_decision(review, 3, links={"T3": "no"}).json()["item"]["is_done"]
    assert list(server.get(f"{route}/coverage").values()) == [3, 1, 1, 4, 1]

    for _ in range(2):
        verdicts = pl.read_csv(download_export(server, review, "csv")).drop_nulls("verdict")
        assert verdicts["source_code", "target_title", "verdict", "reviewer"].rows() == [
            ("A1", "Bus drivers", "broader", "one"),
            ("A2", None, "no match", "one"),
            ("A3", "Truck drivers", "no", "one"),
        ]
        (tmp_path / "ours.sssom.tsv").write_bytes(download_export(server, review, "sssom.tsv"))
        converted = Crosswalk.load(tmp_path / "ours.sssom.tsv").convert(["A1", "A2"])
        assert converted["converted_code"].to_list() == ["T4", None]
        assert not server.wait_for_job(server.post(f"{route}/proposals"))["message"]

    driver = server.get(f"reviews/{review['id']}/items/3")["item"]
    assert "T3" not in [entry["code"] for entry in driver["content"]["candidates"]]
    assert driver["decision"]["model"].endswith("round 1")
    assert driver["content"]["model"].endswith("round 3")


def test_an_invalid_taxonomy_file_fails_without_exposing_server_paths(server):
    upload = server.upload_file("city,size\nLyon,large\n", "towns.csv")
    review = server.wait_for_job(server.post("crosswalk-reviews", source=upload, target="soc"))
    assert review["state"] == "failed"
    assert "towns.csv" in review["message"]
    assert str(server.data_directory) not in review["message"]


def test_an_unknown_taxonomy_error_lists_the_available_ones(server):
    response = server.send_request("POST", "crosswalk-reviews", json={"source": "noc", "target": "soc"})
    assert response.status_code == 404
    assert "which has: soc" in response.text


def test_an_unreviewed_download_matches_the_library(
    server, create_crosswalk_review, taxonomy_files, tmp_path
):
    create_crosswalk_review()
    files = taxonomy_files | {"staff.csv": taxonomy_files["staff.csv"] + "A4,Astronaut,Flies to space.\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    source, target = (server.upload_file(text, name) for name, text in files.items())
    review = server.wait_for_job(server.post("crosswalk-reviews", source=source, target=target))
    expected = align(*(tmp_path / name for name in files))["source_code", "target_code", "relation"]
    assert "no match" in expected["relation"]
    assert pl.read_csv(download_export(server, review, "csv"))[expected.columns].equals(expected)


def test_a_pair_accepted_without_a_relation_is_exported(server, create_crosswalk_review, tmp_path):
    review = create_crosswalk_review()
    assert server.save_decision(review, 3, links={"T1": "yes"}).ok
    (path := tmp_path / "ours.sssom.tsv").write_bytes(download_export(server, review, "sssom.tsv"))
    assert Crosswalk.load(path).convert(["A3"])["converted_code"].to_list() == ["T1"]


@pytest.mark.parametrize("relation", ["exact", "close", "broader", "narrower", "related"])
def test_the_exported_relation_equals_the_verdict(server, create_crosswalk_review, relation):
    review = create_crosswalk_review()
    assert server.save_decision(review, 3, links={"T3": relation, "T1": relation}).ok
    decided = pl.read_csv(download_export(server, review, "csv")).drop_nulls("verdict")
    assert decided["relation"].to_list() == [relation, relation]


def test_a_target_group_above_the_review_level_is_rejected(server, create_crosswalk_review, taxonomy_files):
    create_crosswalk_review()
    source = server.upload_file(taxonomy_files["staff.csv"], "staff.csv")
    target = server.upload_file("code,title,parent\nG,Food,\nG1,Bakers,G\nG2,Cooks,G\n", "food.csv")
    review = server.wait_for_job(server.post("crosswalk-reviews", source=source, target=target))
    assert server.save_decision(review, 1, links={"G": "broader"}).status_code == 422
    assert server.save_decision(review, 1, links={"G1": "exact"}).ok


def test_proposals_requested_before_the_previous_job_releases_its_lock_are_made(
    server, create_crosswalk_review
):
    review = create_crosswalk_review()
    with FileLock(server.data_directory / "reviews" / review["id"] / "work.lock"):
        review = server.post(f"crosswalk-reviews/{review['id']}/proposals")
    assert server.wait_for_job(review)["summary"]["round"] == 2


def create_review_from_pairs(server, taxonomy_files, known, name):
    source, target = (server.upload_file(text, entry) for entry, text in taxonomy_files.items())
    body = {"source": source, "target": target, "known": server.upload_file(known, name)}
    return server.wait_for_job(server.post("crosswalk-reviews", **body))


def get_verdicts(server, review):
    table = pl.read_csv(download_export(server, review, "csv")).drop_nulls("verdict")
    return table["source_code", "target_code", "verdict"].rows()


def test_a_review_imports_a_crosswalk_and_reports_invalid_pairs(
    server, create_crosswalk_review, taxonomy_files
):
    create_crosswalk_review()
    review = create_review_from_pairs(
        server, taxonomy_files, "source_code,target_code\nA1,T1\nA3,T4\nA2,T9\n", "old.csv"
    )
    assert get_verdicts(server, review) == [("A1", "T1", "yes"), ("A3", "T4", "yes")]
    assert "A2 to T9" in review["summary"]["notes"][0]
    assert server.get(f"reviews/{review['id']}/next", reviewer="one")["item"]["content"]["code"] == "A2"
    item = server.get(f"reviews/{review['id']}/items/3")["item"]
    assert item["decision"]["reviewer"] == "old.csv"
    assert server.save_decision(review, 3, item["version"], links={"T4": "yes", "T3": "exact"}).ok


@pytest.mark.parametrize("format", ["xlsx", "sssom.tsv"])
def test_a_review_starts_from_the_download_of_another(
    server, create_crosswalk_review, taxonomy_files, format
):
    first = create_crosswalk_review()
    assert (
        "no verdicts"
        in create_review_from_pairs(
            server, taxonomy_files, download_export(server, first, format), f"a.{format}"
        )["message"]
    )
    server.save_decision(first, 1, links={"T4": "broader"})
    server.save_decision(first, 2, links={"T2": "no"}, no_match=True)
    server.save_decision(first, 3, links={"T3": "no"})
    second = create_review_from_pairs(
        server, taxonomy_files, download_export(server, first, format), f"first.{format}"
    )
    assert set(get_verdicts(server, second)) == set(get_verdicts(server, first))
