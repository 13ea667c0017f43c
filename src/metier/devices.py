"""Selection of the PyTorch device that a model is trained on."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from metier.errors import MetierError

if TYPE_CHECKING:
    import numpy as np
    import torch

AUTO_DEVICE = "auto"


def validate_device_name(name: str) -> None:
    """Raise `MetierError` unless `name` is "auto", "cpu", "cuda" or "cuda:N". PyTorch is not imported."""
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", str(name)):
        raise MetierError(f'`device` must be auto, cpu, cuda or cuda:N, got "{name}".')


def select_device(name: str) -> torch.device:
    """Return the device `name`. "auto" is the CUDA GPU if it can run a kernel, and otherwise the CPU.

    Raises:
        MetierError: `name` is invalid, or names a GPU that cannot be used.
    """
    import torch

    validate_device_name(name)
    if name == "cpu":
        return torch.device("cpu")
    gpu = torch.device("cuda" if name == AUTO_DEVICE else name)
    problem = _diagnose_gpu(gpu)
    if problem is None:
        return gpu
    if name == AUTO_DEVICE:
        return torch.device("cpu")
    raise MetierError(f'PyTorch cannot use the device "{name}": {problem}. Set `device` to cpu.')


def copy_to_device(
    values: np.ndarray | torch.Tensor, device: torch.device, dtype: torch.dtype | None = None
) -> torch.Tensor:
    """Return `values` as a tensor on `device`, without waiting for the GPU's queued kernels."""
    import torch

    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=True)


@contextmanager
def wrap_gpu_memory_errors(advice: str) -> Iterator[None]:
    """Convert PyTorch's out-of-memory error to a `MetierError`. `advice` says how to use less memory."""
    import torch

    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MetierError(f"The GPU ran out of memory. {advice}, or set `device` to cpu.") from error


def _diagnose_gpu(gpu: torch.device) -> str | None:
    """Return why `gpu` cannot multiply matrices, or None if it can.

    PyTorch also lists a GPU whose memory is full, or for whose architecture it has no kernels.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return "it finds no CUDA GPU, or was built without CUDA"
        try:
            matrix = torch.ones(2, 2, device=gpu)
            (matrix @ matrix).cpu()
        except RuntimeError as error:
            return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return None
