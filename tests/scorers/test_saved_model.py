import pytest

from metier import Coder, MetierError
from metier.metrics.calibration import Calibration
from metier.scorers.model_file import SOC_MODEL_PATH
from metier.storage import write_archive
from metier.taxonomy.taxonomy import Taxonomy


def test_the_built_in_model_is_small_and_built_from_the_current_table():
    assert SOC_MODEL_PATH.stat().st_size < 25_000_000
    stored, current = Coder.load().taxonomy, Taxonomy.load("soc")
    assert stored.nodes.equals(current.nodes)
    assert stored.terms.equals(current.terms)


def test_a_saved_model_gives_the_same_answers_and_a_new_calibration_changes_its_name(tmp_path):
    built_in = Coder.load()
    coder = built_in.with_calibration(Calibration(2.0, (0.9,) * 5, 300))
    coder.save(tmp_path / "mine.metier")
    assert Coder.load(tmp_path / "mine.metier").code("baker") == coder.code("baker")
    assert coder.code("baker").model != built_in.code("baker").model


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:5000], lambda data: data[:9_000_000] + b"xx" + data[9_000_002:]]
)
def test_a_damaged_model_is_refused(tmp_path, corrupt):
    (tmp_path / "bad.metier").write_bytes(corrupt(SOC_MODEL_PATH.read_bytes()))
    with pytest.raises(MetierError, match="damaged"):
        Coder.load(tmp_path / "bad.metier")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    write_archive(tmp_path / "new.metier", kind="model", version=99, header={}, members={})
    with pytest.raises(MetierError, match="Upgrade Metier"):
        Coder.load(tmp_path / "new.metier")
