"""Run the R packages that select fixed and random effects, with a cap on each fit's time."""

import functools
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import psutil
from benchmark_tools import family_of, verdict

FAMILIES = {"rpql": ("binomial", "poisson", "gamma"), "glmmsel": ("binomial", "gaussian")}


class Run(NamedTuple):
    seconds: float  # the cap, if it was reached
    verdict: str  # exact if any of the peer's recommended criteria picks the true model


@functools.cache
def ask_r(expression):
    """The value of an R expression as text; None if R is absent or the expression fails."""
    if not shutil.which("Rscript"):
        return None
    command = ["Rscript", "-e", f"cat({expression})"]
    return subprocess.run(command, capture_output=True, text=True).stdout or None


def version(package):
    return ask_r(f"format(packageVersion('{package}'))")


def run(peer, design, files, cap, budget):
    """Return {position in files: Run}, starting no new file once `budget` seconds are spent.

    A file on which the peer fails is left out.
    """
    if family_of(design) not in FAMILIES[peer] or not version(peer):
        return {}
    driver = Path(__file__).with_suffix(".R")
    command = ["Rscript", driver, peer, family_of(design), str(design.n_random), *files]
    runs = {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        for position in range(len(files)):
            if sum(run.seconds for run in runs.values()) >= budget or not _next_line(process):
                break
            line, capped = _within(cap, process)
            if ";" in line:
                seconds, *sets = line.split(";")
                columns = [[int(j) for j in part.split()] for part in sets]
                verdicts = map(verdict, repeat(design), columns[::2], columns[1::2])
                runs[position] = Run(float(seconds), "exact" if "exact" in verdicts else "inexact")
            elif capped:
                runs[position] = Run(cap, "capped")
        process.kill()
    return runs


def _within(cap, process):
    """The driver's next line, and whether it was killed instead for using `cap` CPU seconds."""
    clock, capped = psutil.Process(process.pid).cpu_times, False
    limit = sum(clock()[:2]) + cap
    with ThreadPoolExecutor(1) as reader:
        line = reader.submit(_next_line, process)
        while not wait([line], timeout=0.05).done:
            if sum(clock()[:2]) > limit:
                capped = True
                process.kill()
    return line.result(), capped


def _next_line(process):
    """The driver's next line, skipping whatever the peer prints; empty once it has ended."""
    ours = (
        line for line in process.stdout if line in ("ready\n", "failed\n") or line.count(";") >= 2
    )
    return next(ours, "")
