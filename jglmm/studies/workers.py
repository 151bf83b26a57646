"""Where tasks run: threads on this machine's cores or devices, or a Dask cluster.

A compiled program runs without Python's lock, so threads use every core and compile only once.
"""

import contextlib
import functools
import os
import pickle
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from jglmm.studies.study import Cell, StudyError


class Workers(NamedTuple):
    submit: Callable[..., Future]  # (task, cell, *arguments)
    size: Callable[[], int]  # how many tasks can run at once, now


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def local(count: int | None = None) -> Iterator[Workers]:
    """One thread for each accelerator or, without any, for each core."""
    devices = jax.local_devices()
    threads = count or (cores() if devices[0].platform == "cpu" else len(devices))
    free: queue.SimpleQueue = queue.SimpleQueue()
    for thread in range(threads):
        free.put(devices[thread % len(devices)])
    own = threading.local()

    def on_own_device(task: Callable[..., Any], *arguments: Any) -> Any:
        with jax.default_device(own.device):
            return task(*arguments)

    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(own, "device", free.get()))
    try:
        yield Workers(lambda *call: pool.submit(on_own_device, *call), lambda: threads)
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def dask(address: str) -> Iterator[Workers]:
    """The workers of a Dask scheduler, which reruns the tasks of any worker that it loses."""
    try:
        import cloudpickle
        from distributed import Client
    except ImportError:
        raise StudyError("a scheduler needs Dask: pip install 'jglmm[dask]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise StudyError(f"no Dask scheduler answers at {address}: {error}") from None
    with client:
        executor = client.get_executor(pure=False)
        packed: dict[tuple[str, str], bytes] = {}

        def submit(task: Callable[..., Any], cell: Cell, *arguments: Any) -> Future:
            if cell.names not in packed:
                packed[cell.names] = cloudpickle.dumps(cell)
            return executor.submit(_on_worker, task, packed[cell.names], *arguments)

        yield Workers(submit, lambda: max(sum(client.nthreads().values()), 1))


_unpacked = functools.lru_cache(maxsize=64)(pickle.loads)


def _on_worker(task: Callable[..., Any], cell: bytes, *arguments: Any) -> Any:
    """Unpack a cell once: a second copy of its functions would be compiled a second time."""
    return task(_unpacked(cell), *arguments)
