"""Time empirical likelihood beside melt and gmm (R) and statsmodels. Prints Markdown tables.

    python experiments/benchmark_el.py [--table peers scaling gradients]

The data are y = 1 + x1 + x2 + a normal error. A peer that is not installed is skipped. Each later
call is a median, with our arrays already on the device; a first call includes compiling. Every
package gets the same single core.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from missing_coverage import header, row, simulate

from jglmm import el, missing

SIZES = (200, 2000, 100_000)
INTERVAL_SIZES = (200, 2000)  # beyond these, the peers' intervals take minutes
BUDGET = 0.3  # seconds spent repeating each timing
R_LIMIT = 90  # seconds for all of R's work at one size
WORK = {
    "solve": "Lagrange solve, 3 moments",
    "fit": "fit, regression",
    "overidentified": "fit, 2 parameters from 3 moments",
    "interval": "profile interval, a slope",
}


def timed(run):
    """The seconds of the first call, the median of later ones, and the value."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < BUDGET and len(times) < 200):
        began = time.perf_counter()
        value = jax.block_until_ready(run())
        times.append(time.perf_counter() - began)
    return times[0], np.median(times[1:]), value


def regression(theta, data):
    x, y = data
    return x * (y - x @ theta)[:, None]


def symmetric(theta, y):
    error = y - theta[0]
    return jnp.column_stack([error, error**2 - theta[1], error**3])


def ours(x, y):
    """By work: the first call, a later call, and the number that the peers must agree on."""
    rows, data, start = jax.device_put((regression(np.ones(3), (x, y)), (x, y), np.zeros(3)))
    moments = jax.device_put(np.array([y.mean(), y.var()]))
    times = {
        "solve": timed(lambda: el.solve(rows)),
        "fit": timed(lambda: el.fit(regression, start, data)),
        "overidentified": timed(lambda: el.fit(symmetric, moments, data[1])),
    }
    times["interval"] = timed(lambda: el.interval(regression, times["fit"][2], data, index=1))
    solution, fit, overidentified, interval = (value for _, _, value in times.values())
    values = solution.statistic, fit.theta[1], overidentified.theta[0], interval.upper
    return {work: (*times[work][:2], float(v)) for work, v in zip(times, values, strict=True)}


def in_statsmodels(x, y):
    if not find_spec("statsmodels"):
        return
    import statsmodels.api as sm

    warnings.simplefilter("ignore")
    rows = sm.emplike.DescStat(regression(np.ones(3), (x, y)))
    yield "statsmodels", "solve", *timed(lambda: rows.mv_test_mean(np.zeros(3))[0])[1:]
    if len(y) in INTERVAL_SIZES:
        fit = sm.OLS(y, x).fit()
        yield "statsmodels", "interval", *timed(lambda: fit.conf_int_el(1)[1])[1:]


def in_r(x, y):
    if not shutil.which("Rscript"):
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        np.savetxt(path, np.c_[y, x[:, 1:]], delimiter=",", header="y,x1,x2", comments="")
        script = Path(__file__).with_suffix(".R")
        command = ["Rscript", script, path, str(BUDGET), str(len(y) in INTERVAL_SIZES)]
        try:
            output = subprocess.run(command, stdout=subprocess.PIPE, timeout=R_LIMIT).stdout
        except subprocess.TimeoutExpired as stopped:
            output = stopped.stdout or b""
    for package, work, seconds, value in map(str.split, output.decode().splitlines()):
        yield package, work, float(seconds), float(value)


def peers_table():
    packages = ("melt", "gmm", "statsmodels")
    names = (f"{name} (ms)" for name in (*packages, "jglmm"))
    header("work", "n", *names, "first call (s)", "fastest peer / jglmm", "its answer less ours")
    for n in SIZES:
        rng = np.random.default_rng(n)
        x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
        y = x.sum(axis=1) + rng.normal(size=n)
        peers = [*in_r(x, y), *in_statsmodels(x, y)]
        for work, (first, later, value) in ours(x, y).items():
            found = {name: result for name, kind, *result in peers if kind == work}
            cells = [f"{1e3 * found[name][0]:.3g}" if name in found else "" for name in packages]
            best = min(found.values(), default=None)
            versus = (f"{best[0] / later:.1f}", f"{best[1] - value:.0e}") if best else ("", "")
            row(WORK[work], f"{n:,}", *cells, f"{1e3 * later:.3g}", f"{first:.1f}", *versus)


def missing_data(n):
    y, x, responded, followed_up = simulate(np.random.default_rng(n), "normal", n, 2)
    return missing.make_data(y, x, responded, followed_up)


def scaling_table():
    header("estimate and intervals", "n = 100,000 (ms)", "n = 1,000,000", "ratio", "first call (s)")
    data = missing_data(100_000), missing_data(1_000_000)
    for name, target in {"mean": missing.Mean(), "regression": missing.Regression()}.items():
        small, large = (timed(lambda d=d, t=target: missing.estimate(d, t)) for d in data)
        times = (f"{1e3 * later:.0f}" for _, later, _ in (small, large))
        row(name, *times, f"{large[1] / small[1]:.1f}", f"{small[0]:.1f}")


def gradients_table():
    """The gradient is in every y, covariate and weight. A fit here has no interval."""
    data = missing_data(20_000)

    def slope(y, x, weight):
        changed = data._replace(y=y, x=x, weight=weight)
        fit = missing.estimate(changed, missing.Regression(), index=())
        return fit.theta[1], fit

    def statistic(y, x, weight):
        solution = el.solve(regression(jnp.array([0.7, 1.1, 1.0]), (x, y)), weight)
        return solution.statistic, solution

    def centre(y, x, weight):
        fit = el.fit(symmetric, jnp.array([1.0, 3.0]), y - x[:, 1], weight)
        return fit.theta[0], fit

    header("n = 20,000", "fit (ms)", "with its gradient (ms)", "ratio")
    functions = {"EL statistic": statistic, "EL estimate": centre, "missing-data slope": slope}
    for name, function in functions.items():
        plain, both = (
            timed(lambda f=program: f(data.y, data.x, data.weight))[1]
            for program in map(
                jax.jit, (function, jax.value_and_grad(function, (0, 1, 2), has_aux=True))
            )
        )
        row(name, f"{1e3 * plain:.2f}", f"{1e3 * both:.2f}", f"{both / plain:.1f}")


if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    tables = {"peers": peers_table, "scaling": scaling_table, "gradients": gradients_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", nargs="+", choices=tables, default=list(tables))
    for name in parser.parse_args().table:
        tables[name]()
