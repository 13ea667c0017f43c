import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from metier.coding.batches import map_chunks
from metier.process_state import isolate_torch_generators, share_between_threads
from metier.text.jobs import Jobs


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_shared_context_is_exited_once_by_its_last_user():
    events = []

    @share_between_threads
    @contextmanager
    def record_events():
        events.append("enter")
        yield
        events.append("exit")

    first, second = record_events(), record_events()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert events == ["enter"]
    second.__exit__(None, None, None)
    assert events == ["enter", "exit"]


def test_overlapping_batches_restore_the_blas_thread_count():
    jobs = Jobs(["baker"] * 1025)
    first_started, second_started, first_finished = Event(), Event(), Event()

    def run_batch(started, may_finish):
        map_chunks(lambda *_: (started.set(), may_finish.wait(60)), jobs)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        expected = get_blas_thread_counts()
        first = pool.submit(run_batch, first_started, second_started)
        first_started.wait(60)
        second = pool.submit(run_batch, second_started, first_finished)
        first.result()
        first_finished.set()
        second.result()
        assert get_blas_thread_counts() == expected


def test_concurrent_seeded_blocks_are_reproducible_and_restore_the_generator():
    torch = pytest.importorskip("torch")

    @isolate_torch_generators()
    def draw_numbers(seed):
        torch.manual_seed(seed)
        return [(time.sleep(0.001), torch.rand(1).item())[1] for _ in range(20)]

    state = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(draw_numbers, [1, 1])
    assert first == second
    assert torch.equal(torch.get_rng_state(), state)
