"""The options of `metier serve`."""

import pytest

from metier import Careers, Coder


def test_model_careers_and_wages_options_match_the_library(start_server, tmp_path):
    model, careers, wages = (tmp_path / name for name in ("ours.metier", "moves.careers", "pay.csv"))
    Coder.load().save(model)
    Careers.load().save(careers)
    wages.write_text("code,employment,median_wage\n41-2011,1000,20000\n41-2031,500,99000\n")
    expected = Careers.load().with_wages(wages).moves("cashier", higher_pay=True).to_dicts()
    with start_server(tmp_path / "data", "--model", model, "--careers", careers, "--wages", wages) as server:
        catalogue = server.get("catalogue")
        assert [entry["name"] for entry in catalogue["models"]][:3] == ["ours", "soc", "isco"]
        assert catalogue["careers_model"] == "moves"
        assert server.code_file("title\nbaker\n")["summary"]["model"] == Coder.load(model).model.name
        for taxonomy in (None, "soc"):
            actual = server.get("careers/moves", occupation="cashier", higher_pay=True, taxonomy=taxonomy)
            assert actual["moves"] == expected
            assert expected[0]["target_median_wage"] == 99000


def test_an_encoder_alias_is_valid_for_alignment(
    start_server, create_crosswalk_review, taxonomy_files, tmp_path
):
    create_crosswalk_review()
    with start_server(tmp_path / "data", "--encoder", "english") as server:
        source, target = (server.upload_file(text, name) for name, text in taxonomy_files.items())
        review = server.wait_for_job(server.post("crosswalk-reviews", source=source, target=target))
        assert review["state"] == "ready", review["message"]


@pytest.mark.parametrize(
    ("option", "message"),
    [("--wages", "none of the codes"), ("--area", "needs --wages"), ("--data", "is a file")],
)
def test_an_invalid_option_fails_at_start_up(run_metier, tmp_path, option, message):
    (wages := tmp_path / "pay.csv").write_text("code,employment,median_wage\nZZ,1,2\n")
    result = run_metier("serve", "--port", "0", option, wages)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
