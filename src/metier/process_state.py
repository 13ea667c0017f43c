"""Temporary changes to process-wide state, which are undone even when several threads make them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock, RLock

_TORCH_GENERATOR_LOCK = RLock()


def share_between_threads[**P](
    create_context: Callable[P, AbstractContextManager[object]],
) -> Callable[P, AbstractContextManager[None]]:
    """Reference-count a context manager: the first caller enters it, and the last one to finish exits it.

    Without this, a thread that starts second saves the first thread's temporary value, and restores it
    permanently if it also finishes second. Only the first caller's arguments are used.
    """
    lock = Lock()
    stack = ExitStack()
    user_count = 0

    @contextmanager
    def enter_context(*arguments: P.args, **options: P.kwargs) -> Iterator[None]:
        nonlocal user_count
        with lock:
            if user_count == 0:
                stack.enter_context(create_context(*arguments, **options))
            user_count += 1
        try:
            yield
        finally:
            with lock:
                user_count -= 1
                if user_count == 0:
                    stack.close()

    return enter_context


@contextmanager
def isolate_torch_generators() -> Iterator[None]:
    """Restore PyTorch's global random generators, on the CPU and every accelerator, when the block ends.

    Dropout draws from those generators, so blocks in different threads run one at a time. One seed then gives
    one model, however many threads train.
    """
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    devices = range(torch.accelerator.device_count()) if accelerator else range(0)
    device_type = accelerator.type if accelerator else "cuda"
    with _TORCH_GENERATOR_LOCK, torch.random.fork_rng(devices, device_type=device_type):
        yield
