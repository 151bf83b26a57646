"""How time and memory grow with the rows, the columns and the largest subject."""

import gc
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from benchmark_tools import (
    SCENARIOS,
    Row,
    duration,
    family_of,
    formula,
    frame,
    in_fresh_process,
    megabytes,
    on_a_free_core,
    peak_memory,
    typical,
    verdict_on,
)

import jglmm
from jglmm import families, mixed, studies
from jglmm.mixed.data import make_data

BASE = SCENARIOS["poisson-mid"]


class Cost(NamedTuple):
    seconds: float
    peak: int  # bytes of the whole process, the data included
    verdict: str
    arrays: int = 0  # bytes of the program's arguments, results and working space


def _save(design, file, through_tables):
    data = studies.draw(design, 0).data
    if through_tables:
        frame(data).to_pickle(file)
    else:
        with file.open("wb") as stream:
            np.savez(stream, y=data.y, x=data.x, z=data.z, subject=data.subject)


def _select(design, file, through_tables):
    if through_tables:
        call = partial(
            jglmm.select, formula(design), pd.read_pickle(file), family=family_of(design)
        )
        call()
        seconds, model = typical(call, 1.0)
        return Cost(seconds, peak_memory(), "converged" if model.converged else "not converged")
    data = jax.block_until_ready(make_data(**np.load(file)))
    gc.collect()  # or JAX holds on to NumPy's copy of the file
    select = mixed.select.lower(data, families.get(design.family)).compile()
    seconds, selection = typical(partial(select, data), 1.0)
    use = select.memory_analysis()
    arrays = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    return Cost(seconds, peak_memory(), verdict_on(design, selection), arrays)


def _cost(design, name, options):
    """Simulate in one process and select in another, whose peak memory is then the method's."""
    file = options.folder / name
    with on_a_free_core():
        in_fresh_process(_save, design, file, options.tables)
        cost = in_fresh_process(_select, design, file, options.tables)
    file.unlink()
    return cost


def _time_row(work, beside, large, small, most):
    detail = " against ".join(
        f"{duration(cost.seconds)} ({cost.verdict})" for cost in (large, small)
    )
    return Row(work, f"{beside} (time)", large.seconds / small.seconds, detail, at_most=most)


def rows(options):
    subjects = int(50_000 * options.size)
    design = replace(BASE, subjects=subjects, visits=(15, 25), p=100, q=20)
    large = _cost(design, "rows", options)
    small = _cost(replace(design, subjects=subjects // 10), "rows", options)
    count = design.subject_sizes.sum()
    work, size = f"{count:,} rows, {subjects:,} subjects, p = 100, q = 20", 8 * count * design.p
    yield _time_row(work, "a tenth of the subjects", large, small, 12)
    for what, used in {"the whole process": large.peak, "arrays alone": large.arrays}.items():
        if used:
            detail = f"{megabytes(used)} against {megabytes(size)}"
            yield Row(work, f"the size of X (peak memory, {what})", used / size, detail, at_most=4)


def columns(options):
    p, q = int(20_000 * options.size), max(int(1000 * options.size), 30)
    design = replace(BASE, subjects=100, visits=(18, 22), p=p, q=q)
    large = _cost(design, "columns", options)
    small = _cost(replace(design, p=p // 10, q=q // 10), "columns", options)
    yield _time_row(f"p = {p:,}, q = {q:,}, 2,000 rows", "a tenth of the columns", large, small, 12)


def uneven(options):
    subjects = int(10_000 * options.size)
    even = replace(BASE, subjects=subjects, visits=(6, 6))
    skewed = replace(even, subjects=None, visits=None, sizes=(3,) * subjects + (3 * subjects,))
    large, small = (_cost(design, "uneven", options) for design in (skewed, even))
    work = f"{subjects:,} subjects of 3 rows and one of {3 * subjects:,}"
    beside = "the same rows, evenly spread"
    yield _time_row(work, beside, large, small, 2)
    detail = f"{megabytes(large.peak)} against {megabytes(small.peak)}"
    yield Row(work, f"{beside} (peak memory)", large.peak / small.peak, detail, at_most=2)


def _estimate(n):
    sample = studies.draw(studies.MissingDesign(n), 0)
    table = pd.DataFrame({"y": sample.y, "x1": sample.x[:, 1], "called": sample.follow_up})

    def call():
        return jglmm.estimate("y ~ x1", table, target="mean", follow_up="called").confint()

    call()
    return typical(call, 1.0)[0]


def estimate(options):
    """A tenth of a million rows fits in a processor's cache; a tenth of five million does not."""
    for n in (int(1_000_000 * options.size), int(5_000_000 * options.size)):
        with on_a_free_core():
            large, small = (in_fresh_process(_estimate, size) for size in (n, n // 10))
        work = f"Missing-data estimate and interval, n = {n:,}"
        detail = f"{duration(large)} against {duration(small)}"
        yield Row(work, "a tenth of the rows (time)", large / small, detail, at_most=12)
