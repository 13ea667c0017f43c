"""Limiting a function on an executor to its task's cores.

Polars sizes its thread pool on import, and Metier's pools follow it. This module therefore imports nothing
from Metier, and unpickles the function only after setting the limit. Spark itself limits BLAS, and the Numba
kernels and ONNX Runtime start no threads.
"""

import os
import pickle
from collections.abc import Callable
from typing import Any

from pyspark import TaskContext, cloudpickle

# Rayon runs the tokenizers.
_THREAD_COUNT_VARIABLES = ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS")


def limit_threads(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that, within a task, it uses at most `spark.task.cpus` threads."""
    pickled_function = cloudpickle.dumps(function)

    def run_function(*arguments: Any) -> Any:
        task = TaskContext.get()
        assert task
        for variable in _THREAD_COUNT_VARIABLES:
            os.environ.setdefault(variable, str(task.cpus()))
        return pickle.loads(pickled_function)(*arguments)

    return run_function
