"""How often 95% intervals cover, with a third of the responses missing not at random.

    python experiments/missing_coverage.py [--replicates 2000] [--table default kernel others]

x is standard normal. Respondents have y = 1 + x1 + (x2 + ... + xk) / sqrt(k - 1) + error, and
nonrespondents that law tilted by 0.8. P(responds | x) = expit(0.7 + 0.5 x1), and each nonrespondent
is followed up with probability 0.2. The fitted model is always normal and linear, so it is wrong in
three of the four designs. A failed replicate counts as a miss.
"""

import argparse
from functools import cache
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from jglmm import missing

TILT = 0.8
DESIGNS = ("normal", "skewed", "heteroscedastic", "omitted square")
SIZES = (500, 2000)


def simulate(rng, design, n, k):
    """Returns y for every row, x with its intercept, and who responded and was followed up."""
    x = rng.normal(size=(n, k))
    mean = 1 + x[:, 0] + x[:, 1:].sum(axis=1) / np.sqrt(max(k - 1, 1))
    responded = rng.random(n) < expit(0.7 + 0.5 * x[:, 0])
    tilt = TILT * ~responded
    if design == "skewed":  # gamma of shape 2, with mean 0 and variance 1
        error = rng.gamma(2.0, size=n) / (np.sqrt(2) + tilt) - np.sqrt(2)
    else:
        sd = np.exp(0.25 * x[:, 0]) if design == "heteroscedastic" else 1.0
        error = sd * rng.normal(size=n) - tilt * sd**2
    if design == "omitted square":
        mean += 0.5 * (x[:, 0] ** 2 - 1)
    followed_up = ~responded & (rng.random(n) < 0.2)
    return mean + error, np.column_stack([np.ones(n), x]), responded, followed_up


@cache
def truth(design, k):
    """The targets and the variance of y, from ten million rows. x2 stands in for x2..xk."""
    y, x, _, _ = simulate(np.random.default_rng(0), design, 10_000_000, min(k, 2))
    mean, slope = y.mean(), np.cov(y, x[:, 1])[0, 1] / x[:, 1].var()
    values = {"mean": mean, "slope": slope, "quartile": np.quantile(y, 0.25), "3 moments": mean}
    return values, y.var()


def three_moments(theta, y, x):
    """The mean, given the variance of y (carried in the last column) and that E x1 = 0."""
    return jnp.array([y - theta[0], (y - theta[0]) ** 2 - x[2], x[1]])


TARGETS = {
    "mean": (missing.Mean(), 0),
    "slope": (missing.Regression(), 1),
    "quartile": (missing.Quantile(0.25), 0),
    "3 moments": (missing.Moments(three_moments, 1.0, nodes=3), 0),  # 3 nodes are exact here
}


def program(target_name, estimator, interval=True, **options):
    """One replicate: the estimate, its interval and whether it succeeded."""
    target, index = TARGETS[target_name]

    @jax.jit
    def run(y, x, responded, followed_up, variance):
        design = x[:, :2]
        if target_name == "3 moments":
            design = jnp.column_stack([design, jnp.full(len(y), variance)])
        data = missing.make_data(y, x, responded, followed_up, design=design)
        fit = estimator(data, target, index=index if interval else (), **options)
        ends = (fit.lower, fit.upper) if interval else (jnp.nan, jnp.nan)
        return jnp.array([fit.theta[index], *ends, fit.status <= 1])

    return target_name, run


def measure(programs, design, n, k, replicates):
    """For each program: the coverage in percent, the RMSE and the number of failures."""
    values, variance = truth(design, k)
    results = np.empty((len(programs), replicates, 4))
    for replicate in range(replicates):
        rng = np.random.default_rng([1, DESIGNS.index(design), n, k, replicate])
        arrays = jax.device_put(simulate(rng, design, n, k))
        for i, (_, run) in enumerate(programs):
            results[i, replicate] = run(*arrays, variance)
    true = np.array([values[name] for name, _ in programs])[:, None]
    theta, lower, upper, ok = np.moveaxis(results, -1, 0)
    covered = (ok > 0) & (lower <= true) & (true <= upper)
    rmse = np.sqrt(np.mean((theta - true) ** 2, axis=1, where=ok > 0))
    return 100 * covered.mean(axis=1), rmse, (ok == 0).sum(axis=1)


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def default_table(replicates):
    programs = [program(name, missing.estimate) for name in TARGETS]
    header("design", "covariates", "n", *TARGETS, "failed")
    cells = []
    for design, k, n in product(DESIGNS, (1, 20), SIZES):
        coverage, _, failed = measure(programs, design, n, k, replicates)
        cells.extend(coverage)
        row(design, k, n, *(f"{c:.1f}" for c in coverage), failed.sum())
    print(f"\nAverage {np.mean(cells):.2f}, lowest {min(cells):.2f}, highest {max(cells):.2f}.")


def kernel_table(replicates):
    estimators = {
        "default": missing.estimate,
        "kernel tilting": missing.kernel_tilting,
        "missing at random": missing.missing_at_random,
        "complete cases": missing.complete_cases,
    }
    programs = [program("slope", each, interval=False) for each in estimators.values()]
    header("slope RMSE, 20 covariates", *estimators, "default / kernel", "failed")
    for n in SIZES:
        _, rmse, failed = measure(programs, "normal", n, 20, replicates)
        row(f"n = {n}", *(f"{r:.3f}" for r in rmse), f"{rmse[0] / rmse[1]:.2f}", failed.sum())


def without_follow_up(data, target, **options):
    return missing.estimate(data._replace(followed_up=None), target, tilt=TILT, **options)


def others_table(replicates):
    """The other forms, at n = 500 with one covariate."""
    methods = {
        "source, follow-up": (missing.estimate, {"form": "source"}),
        "weighted, true tilt": (without_follow_up, {}),
    }
    names = ("mean", "slope", "quartile")
    header("method", "design", *names, "failed")
    for label, (estimator, options) in methods.items():
        programs = [program(name, estimator, **options) for name in names]
        for design in DESIGNS:
            coverage, _, failed = measure(programs, design, 500, 1, replicates)
            row(label, design, *(f"{c:.1f}" for c in coverage), failed.sum())


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    tables = {"default": default_table, "kernel": kernel_table, "others": others_table}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=int, default=2000)
    parser.add_argument("--table", nargs="+", choices=tables, default=list(tables))
    arguments = parser.parse_args()
    for name in arguments.table:
        tables[name](arguments.replicates)
