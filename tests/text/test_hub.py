import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers

from metier import MetierError
from metier.alignment.baselines import BERT
from metier.text.sentences import ENGLISH, MULTILINGUAL, hub


@pytest.fixture
def hub_calls(monkeypatch, tmp_path):
    """Replace the hub's two network functions, and record each call's revision and user agent."""
    calls = []

    def record_call(result):
        def call_hub(name, *, revision, **options):
            calls.append({"revision": revision, "user_agent": build_hf_headers(token=False)["user-agent"]})
            return result

        return call_hub

    model = huggingface_hub.ModelInfo(id="us/tiny", siblings=[{"rfilename": "onnx/model.onnx"}])
    monkeypatch.setattr(huggingface_hub, "model_info", record_call(model))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", record_call(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    return calls


@pytest.mark.parametrize("name", [ENGLISH, MULTILINGUAL, BERT])
def test_default_encoder_is_fetched_at_its_pinned_revision(hub_calls, name):
    hub.download_model(name)
    assert [call["revision"] for call in hub_calls] == [hub.PINNED_REVISIONS[name]] * 2


def test_download_sends_no_telemetry_and_restores_the_hub_settings(hub_calls):
    hub.download_model("us/tiny")
    assert ["torch/" in call["user_agent"] for call in hub_calls] == [False, False]
    assert (constants.HF_HUB_DISABLE_TELEMETRY, constants.HF_HUB_ETAG_TIMEOUT) == (False, 10**9)


def test_failed_download_names_the_pinned_revision(hub_calls, monkeypatch):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "model_info", raise_connection_error)
    with pytest.raises(
        MetierError, match=f"hf download {ENGLISH} --revision {hub.PINNED_REVISIONS[ENGLISH]}"
    ):
        hub.download_model(ENGLISH)
