"""A worker's two tasks: choose a cell's batch size, and compute a range of its replicates."""

import time
from typing import Any, NamedTuple

import jax
import numpy as np

from jglmm.numerics.status import Status
from jglmm.studies.identity import describe, digest
from jglmm.studies.programs import Columns, Pipeline, device, memory
from jglmm.studies.study import Cell

# A batch waits for its slowest member and runs both sides of every branch. On a CPU that costs
# more than it saves, unless a replicate is so short that the call is most of its cost.
LOOP_ABOVE_SECONDS = 1e-3
LARGEST_BATCH = 1024
SHARE_OF_MEMORY = 1 / 8


class Pace(NamedTuple):
    batch: int
    seconds: float  # per replicate


def pace(cell: Cell, remaining: int, workers: int, batch: int | None = None) -> Pace:
    """Time the cell and, unless `batch` is given, choose it for the replicates that remain."""
    with jax.enable_x64(True):
        pipeline = Pipeline(cell, batch or 1)
        seconds = min(_seconds(pipeline, batch or 1, attempt) for attempt in range(2))
    if batch:
        return Pace(batch, seconds)
    on_cpu = device().platform == "cpu"
    repays_compiling = remaining * seconds / workers > pipeline.compile_seconds
    if not repays_compiling or (on_cpu and seconds > LOOP_ABOVE_SECONDS):
        return Pace(1, seconds)
    fits = memory() * SHARE_OF_MEMORY / (workers if on_cpu else 1) / pipeline.bytes
    most = int(max(min(fits, LARGEST_BATCH, remaining / workers), 1))
    return Pace(1 << (most.bit_length() - 1), seconds)


def _seconds(pipeline: Pipeline, batch: int, first: int) -> float:
    started = time.perf_counter()
    pipeline(first + np.arange(batch))
    return (time.perf_counter() - started) / batch


def compute(cell: Cell, indices: range, batch: int) -> Columns:
    """Return these replicates' outcomes, with "replicate", "status", "failed" and "seconds"."""
    count = len(indices)
    with jax.enable_x64(True):
        pipeline = Pipeline(cell, batch)
        started = time.perf_counter()
        # Repeats fill up the last batch, to keep its shape.
        parts = [pipeline(row) for row in np.resize(indices, (-(-count // batch), batch))]
        seconds = (time.perf_counter() - started) / count
        columns = {name: np.concatenate([p[name] for p in parts])[:count] for name in parts[0]}
        status = columns["status"] = columns.get("status", np.zeros(count)).astype(np.int32)
        for row in np.flatnonzero(status == Status.CAPACITY):
            _retry(cell, indices[row], columns, row)
    finite = np.isfinite(columns.get("estimate", np.zeros((count, 0)))).all(axis=1)
    status[(status <= Status.CYCLE) & ~finite] = Status.NON_FINITE
    return columns | {
        "replicate": np.array(indices),
        "failed": status > Status.CYCLE,
        "seconds": np.full(count, seconds),
    }


def _retry(cell: Cell, index: int, columns: Columns, row: Any) -> None:
    """Overwrite a row that lacked capacity, for as long as `method.enlarged` offers more."""
    method: Any = cell.method
    while columns["status"][row] == Status.CAPACITY and hasattr(method, "enlarged"):
        method = method.enlarged({name: column[row] for name, column in columns.items()})
        if method is not None:
            versions = cell.versions[0], digest(describe(method))
            larger = Pipeline(cell._replace(method=method, versions=versions), 1)
            for name, value in larger(np.array([index])).items():
                columns[name][row] = value[0]
