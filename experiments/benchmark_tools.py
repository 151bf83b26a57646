"""What the sections of benchmark.py share: data, clocks, fresh processes and the table's rows."""

import contextlib
import multiprocessing
import os
import queue
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jglmm import studies
from jglmm.numerics.status import Status

CONFIGS = Path(__file__).parents[1] / "configs"
SCENARIOS = studies.load(CONFIGS / "scenarios.toml").designs
CORES = sorted(os.sched_getaffinity(0))

_free = queue.SimpleQueue()
for _core in CORES:
    _free.put(_core)


class Row(NamedTuple):
    """A measured ratio and its target. `ratio` is None where the peer is not installed."""

    work: str
    beside: str
    ratio: float | None
    detail: str = "not installed"
    at_least: float | None = None
    at_most: float | None = None

    def cells(self):
        target = f"≥ {self.at_least:g}" if self.at_least else f"≤ {self.at_most:g}"
        if self.ratio is None:
            return [self.work, self.beside, self.detail, "-", target, "-"]
        holds = self.ratio >= self.at_least if self.at_least else self.ratio <= self.at_most
        ratio = times(self.ratio)
        return [self.work, self.beside, self.detail, ratio, target, "yes" if holds else "no"]


def times(ratio):
    return f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:#.3g}"


def duration(seconds):
    return f"{times(seconds)} s" if seconds >= 1 else f"{times(1e3 * seconds)} ms"


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


@contextlib.contextmanager
def on_cores(cores):
    """Confine this thread, and the processes that it starts, to these cores."""
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


@contextlib.contextmanager
def on_a_free_core():
    core = _free.get()
    try:
        with on_cores([core]):
            yield
    finally:
        _free.put(core)


def in_fresh_process(function, *arguments):
    """Call `function` in a new interpreter with float64 on: nothing is compiled or allocated."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, _prepare) as pool:
        return pool.submit(function, *arguments).result()


def _prepare():
    os.dup2(2, 1)  # whatever a peer prints stays out of the tables
    jax.config.update("jax_enable_x64", True)


def peak_memory():
    """The most bytes that this process has had resident."""
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def once(call, clock=time.process_time):
    """The seconds that one call takes, and its result.

    On one core, CPU seconds are what the wall clock would show if nothing else were running.
    """
    started = clock()
    result = jax.block_until_ready(call())
    return clock() - started, result


def typical(call, budget=0.3):
    """The median seconds of calls repeated for `budget` seconds, and the last result."""
    spent = []
    while sum(spent) < budget:
        seconds, result = once(call)
        spent.append(seconds)
    return statistics.median(spent), result


def family_of(design):
    return design.assumed_family or design.family


def frame(data):
    """A simulated data set as a table with the columns id, y, x1, ..., xp."""
    x = np.asarray(data.x)[:, 1:]
    table = pd.DataFrame(x, columns=[f"x{j + 1}" for j in range(x.shape[1])])
    return pd.concat([pd.DataFrame({"id": data.subject, "y": data.y}), table], axis=1)


def terms(columns):
    return " + ".join(f"x{j}" if j else "1" for j in columns)


def formula(design):
    """Every candidate of the design."""
    return f"y ~ . + ({terms(range(design.n_random))} | id)"


def verdict(design, fixed, random, status=Status.CONVERGED):
    """Judge a selection, given as column numbers: a fast wrong answer should show."""
    if status > Status.CYCLE:
        return Status(int(status)).name.lower()
    true = [set(np.flatnonzero(part)) for part in (design.truth.fixed, design.truth.random)]
    return "exact" if [set(fixed), set(random)] == true else "inexact"


def verdict_on(design, selection):
    columns = np.flatnonzero(selection.fixed), np.flatnonzero(selection.random)
    return verdict(design, *columns, selection.status)
