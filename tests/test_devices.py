import pytest
import torch

from metier import MetierError
from metier.devices import select_device


@pytest.fixture
def unsupported_gpu(monkeypatch):
    """A GPU that PyTorch lists, but for which it has no kernels."""

    def raise_missing_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_missing_kernel)


@pytest.mark.usefixtures("unsupported_gpu")
def test_auto_skips_a_gpu_that_cannot_run_a_kernel():
    assert select_device("auto").type == "cpu"


@pytest.mark.usefixtures("unsupported_gpu")
def test_a_named_gpu_that_cannot_run_a_kernel_is_refused_with_the_cause():
    with pytest.raises(MetierError, match=r'"cuda:1": CUDA error: no kernel image is available\. Set'):
        select_device("cuda:1")


def test_cuda_is_refused_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(MetierError, match="finds no CUDA GPU"):
        select_device("cuda")


def test_auto_takes_a_gpu_that_runs_a_kernel(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda *size, device: torch.zeros(size))
    assert select_device("auto").type == "cuda"


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda:01", "", None, 0])
def test_an_invalid_name_is_refused(name):
    with pytest.raises(MetierError, match="`device` must be auto, cpu, cuda"):
        select_device(name)
