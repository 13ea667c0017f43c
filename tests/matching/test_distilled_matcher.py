import pytest

from metier import Coder, MetierError, train
from metier.training import distillation_data


@pytest.fixture
def distill(monkeypatch, small_builtin, fake_encoder):
    monkeypatch.setattr(distillation_data, "read_soc", lambda: small_builtin)
    monkeypatch.setattr(distillation_data, "_RECOMBINED_TITLE_COUNT", 1500)
    monkeypatch.setattr(distillation_data, "_ASSISTANT_TITLE_COUNT", 20)
    return lambda taxonomy: train(taxonomy=taxonomy, encoder=fake_encoder())


def test_a_distilled_model_answers_as_its_matcher_with_no_encoder(distill, staff, tmp_path):
    distill(staff).save(tmp_path / "staff.metier")
    coder = Coder.load(tmp_path / "staff.metier")
    assert coder.model.scorer == "static"
    titles = ["Senior welder (nights)", "Dentist II", "recepcionist", "RN", "zzxq"]
    assert [answer.code for answer in coder.code(titles)] == ["21", "32", "42", "31", None]
    assert coder.code("", description="You will repair engines and brakes").code == "23"


def test_another_language_is_distilled_without_english_grammar(distill, build_taxonomy):
    coder = distill(
        build_taxonomy({"1": "Operaio edile", "2": "Operaio agricolo", "3": "Cuoco di bordo"}, language="it")
    )
    assert [answer.code for answer in coder.code(["OPERAIO AGRICOLO", "cuoco di bordo"])] == ["2", "3"]


def test_an_unseen_compound_is_read_by_its_parts(distill, build_taxonomy):
    coder = distill(build_taxonomy({"1": "Bager", "2": "Tømrer", "3": "Elektriker"}, language="da"))
    assert [answer.code for answer in coder.code(["Tømrerlærling", "Industribager"])] == ["2", "1"]


def test_one_occupation_is_refused(distill, build_taxonomy):
    with pytest.raises(MetierError, match="only one occupation"):
        distill(build_taxonomy({"1": "Baker"}))
