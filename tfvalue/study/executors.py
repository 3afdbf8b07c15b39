"""Where runs are carried out: a `concurrent.futures.Executor`, here or on a Dask cluster."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor

from tfvalue.errors import UsageError

SECONDS_TO_CONNECT = 10


def open_executor(
    scheduler: str | None, workers: int | None, threads_per_run: int
) -> contextlib.AbstractContextManager[Executor]:
    """Leaving the context drops whatever has not started."""
    if workers is not None and workers < 1:
        raise UsageError(f"workers must be at least 1; got {workers}.")
    if scheduler is None:
        cores = os.process_cpu_count() or 1  # under Slurm, fewer than the machine's
        return _local(workers or max(1, cores // threads_per_run))
    if workers is not None:
        raise UsageError("With a scheduler, the cluster decides the number of workers; omit it.")
    return _dask(scheduler)


@contextlib.contextmanager
def _local(workers: int) -> Iterator[Executor]:
    executor = ThreadPoolExecutor(workers)  # Each thread only watches a process.
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _dask(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise UsageError("A scheduler needs Dask: `pip install distributed`.") from error
    try:
        client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"No Dask scheduler answers at {address!r} ({error}); "
            "start one with `dask scheduler`, and give the address that it prints."
        ) from error
    with contextlib.closing(client):
        yield client.get_executor(pure=False)
