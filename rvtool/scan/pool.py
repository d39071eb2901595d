"""The worker pool: joblib, with one BLAS thread a process."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from rvtool.errors import DataError

Outcome = TypeVar("Outcome")


def available_cpus() -> int:
    """The CPUs that this process may use, given its affinity and cgroup quota."""
    from joblib import cpu_count

    return int(cpu_count())


def run_all(
    function: Callable[..., Outcome], tasks: Sequence[tuple[Any, ...]], jobs: int
) -> Iterator[Outcome]:
    """function(*task) for each task, in order."""
    if min(jobs, len(tasks)) <= 1:
        yield from (function(*task) for task in tasks)
        return
    from joblib import Parallel, delayed, parallel_config

    try:
        with parallel_config("loky", inner_max_num_threads=1):
            pool = Parallel(min(jobs, len(tasks)), return_as="generator", batch_size=1, max_nbytes=None)
            yield from pool(delayed(function)(*task) for task in tasks)
    except BrokenExecutor:
        raise DataError("a worker was killed, most likely for lack of memory. Try fewer --jobs") from None
