"""Work that has the whole machine: runs of the command line, and a study on every core."""

import os
import statistics
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import benchmark_peers as peers
import psutil
from benchmark_selection import write_files
from benchmark_tools import (
    CORES,
    SCENARIOS,
    Row,
    duration,
    formula,
    in_fresh_process,
    megabytes,
    on_cores,
    once,
)

from jglmm import studies

RPQL_DATA_SETS = 10


def command(options):
    design = SCENARIOS["poisson-mid"]
    similar = replace(design, subjects=design.subjects + 3)
    files = [
        in_fresh_process(write_files, each, options.folder, f"command-{each.subjects}", 1)[0]
        for each in (design, similar)
    ]
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    environment["JGLMM_CACHE"] = str(options.folder / "cache")

    def seconds(*words):
        process = partial(subprocess.run, env=environment, check=True, stdout=subprocess.DEVNULL)
        return once(partial(process, words), time.perf_counter)[0]

    base = statistics.median(seconds(sys.executable, "-c", "import jax") for _ in range(5))
    program = Path(sys.executable).with_name("jglmm")
    works = ["A first jglmm select, whole process", "The same again, on a file of similar size"]
    for work, file, most in zip(works, files, (15, 4), strict=True):
        spent = seconds(program, "select", file, formula(design), "--family", design.family)
        detail = f"{duration(spent)} against {duration(base)}"
        yield Row(work, "importing jax alone (time)", spent / base, detail, at_most=most)


def _studies(folder, counts):
    """Run a study of each size in turn, the first of which compiles: (seconds, peak bytes)."""
    study = studies.Study({"poisson-small": SCENARIOS["poisson-small"]}, {"": studies.Select()})
    process, resident, costs = psutil.Process(), [0], []

    def watch():  # the kernel's high-water mark would show only the compiler's peak
        while True:
            resident[0] = max(resident[0], process.memory_info().rss)
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    for count in counts:
        resident[0] = process.memory_info().rss
        sized = replace(study, replicates=count)
        if not costs:  # a rare replicate outgrows the capacity: compile for it now
            roomy = studies.Select(capacity=(16, 8))
            sized = replace(sized, methods=study.methods | {"roomy": roomy})
        run = partial(studies.run, sized, folder / str(count), progress=False)
        seconds, _ = once(run, time.perf_counter)
        costs.append((seconds, resident[0]))
    return costs


def study(options):
    many = int(10_000 * options.size)
    few = max(many // 10, 3)
    with on_cores(CORES[:2]):
        start, short, long = in_fresh_process(_studies, options.folder / "two", (2, few, many))
    design = SCENARIOS["poisson-small"]
    with on_cores(CORES[:1]):
        _, alone = in_fresh_process(_studies, options.folder / "one", (2, 2 * few))
        files = in_fresh_process(write_files, design, options.folder, "study", RPQL_DATA_SETS)
        runs = peers.run("rpql", design, files, options.cap, 60) if options.cap else {}

    work = f"A study of {many:,} tuned selections on poisson-small, two cores"
    row = Row(work, f"rpql on {many // 100} data sets (time)", None, at_most=1)
    if runs:
        ours = start[0] + long[0]
        theirs = many / 100 * statistics.mean(run.seconds for run in runs.values())
        detail = (
            f"{duration(ours)} with compiling, against {duration(theirs)} (mean of {len(runs)})"
        )
        row = row._replace(ratio=ours / theirs, detail=detail)
    yield row
    two, one = many / long[0], 2 * few / alone[0]
    detail = f"{two:,.0f} against {one:,.0f} replicates a second"
    yield Row(work, "one core (throughput)", two / one, detail, at_least=1.7)
    detail = f"{megabytes(long[1])} against {megabytes(short[1])}"
    yield Row(
        work, "a tenth of the replicates (peak memory)", long[1] / short[1], detail, at_most=1.1
    )
