"""Data on which a plain reading of the method goes wrong, and how often `select` gets each right.

python experiments/traps.py [--replicates 200] [CASE ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial

import jax
import numpy as np

from jglmm import families, mixed
from jglmm.numerics.compiler import compiler_options
from jglmm.numerics.status import Status, succeeded


@dataclass(frozen=True)
class Design:
    """Covariates are AR(1) at 0.5. Column 0 is the intercept, and the first 12 are slopes too."""

    family: str
    subjects: int
    visits: tuple[int, int]
    beta: dict[int, float]
    sd: dict[int, float]
    correlation: float = 0.3
    p: int = 51
    q: int = 12
    shape: tuple[int, int] = (1280, 100)  # rows and subjects after padding
    capacity: mixed.Capacity = field(default_factory=lambda: mixed.Capacity(16, 5))


COUNTS = Design(
    "poisson", 100, (8, 14), {0: 0.5, 1: 0.4, 2: -0.35, 5: 0.25, 8: -0.2}, {0: 0.5, 1: 0.35, 2: 0.3}
)
BINARY = Design(
    "binomial",
    200,
    (10, 20),
    {0: 0.3, 1: 1.2, 2: -1.0, 5: 0.8, 8: -0.7},
    {0: 1.2, 1: 1.0, 2: 0.9},
    shape=(3200, 200),
)


def draw(design, rng, before=None, after=None, alpha=0.0):
    """`before(rng, x, subject, b)` edits the covariates, and `after(rng, x, y)` the responses."""
    subject = np.repeat(
        np.arange(design.subjects), rng.integers(*design.visits, design.subjects, endpoint=True)
    )
    x = rng.standard_normal((len(subject), design.p))
    for j in range(2, design.p):
        x[:, j] = 0.5 * x[:, j - 1] + np.sqrt(0.75) * x[:, j]
    x[:, 0] = 1
    sd, rho = np.array(list(design.sd.values())), design.correlation
    root = np.linalg.cholesky(rho + (1 - rho) * np.eye(len(sd)))
    b = rng.standard_normal((design.subjects, len(sd))) @ root.T * sd
    if before:
        before(rng, x, subject, b)
    eta = x[:, list(design.beta)] @ list(design.beta.values())
    eta += (x[:, list(design.sd)] * b[subject]).sum(1)
    if design.family == "binomial":
        y = 1.0 * (rng.logistic(size=len(eta)) < eta)
    else:
        mean = np.exp(eta) * (rng.gamma(1 / alpha, alpha, len(eta)) if alpha else 1)
        y = 1.0 * rng.poisson(mean) if design.family == "poisson" else mean
    if after:
        after(rng, x, y)
    rows, subjects = design.shape
    take = np.minimum(np.arange(rows), len(y) - 1)
    weight = 1.0 * (np.arange(rows) < len(y))
    x, subject = x[take], subject[take].astype(np.int32)
    z = x[:, :12] * (np.arange(12) < design.q)
    return mixed.Data(y[take], x, z, subject, np.ones(subjects), weight, np.zeros(rows))


@cache
def selector(family, capacity):
    select = partial(mixed.select, family=families.get(family), capacity=capacity)
    return jax.jit(select, compiler_options=compiler_options(1))


def exact(result, design):
    return (
        set(np.flatnonzero(result.fixed)) == set(design.beta)
        and set(np.flatnonzero(result.random)) == set(design.sd)
        and succeeded(result.status)
    )


@dataclass(frozen=True)
class Case:
    description: str
    design: Design
    floor: float  # the share that the repair in the method's design reached
    right: Callable = exact
    edits: dict = field(default_factory=dict)

    def share(self, replicates):
        select = selector(self.design.family, self.design.capacity)
        draws = (
            draw(self.design, np.random.default_rng(i), **self.edits) for i in range(replicates)
        )
        return np.mean([bool(self.right(jax.device_get(select(d)), self.design)) for d in draws])


def time_in_column_1(rng, x, subject, b):
    x[:, 1] = np.arange(len(x)) % 10


def constant_within_subjects(rng, x, subject, b):
    x[:, 3:5] = rng.standard_normal((subject.max() + 1, 2))[subject]


def follows_the_intercept(rng, x, subject, b):
    x[:, 20] += b[subject, 0] / b[:, 0].std()


def shifted(rng, x, y):
    x[:, [1, 5]] += 1000


def duplicated(rng, x, y):
    x[:, [30, 31]] = x[:, [5, 8]] * [1, -2]


def dummy_with_zero_counts(rng, x, y):
    x[:, 20] = rng.random(len(y)) < 0.05
    y[x[:, 20] == 1] = 0


def gross_outlier(rng, x, y):
    y[rng.integers(len(y))] = 500


def extra_zeros(rng, x, y):
    y[rng.random(len(y)) < 0.3] = 0


def one_of_each_duplicate(result, design):
    return (
        succeeded(result.status) and result.fixed[[5, 30]].sum() == result.fixed[[8, 31]].sum() == 1
    )


def has_slope(column):
    return lambda result, design: result.random[column] and succeeded(result.status)


def error_below(limit):
    def right(result, design):
        truth = np.zeros(design.p)
        truth[list(design.beta)] = list(design.beta.values())
        return np.linalg.norm(result.beta - truth) < limit

    return right


_TIME = {"visits": (10, 10), "subjects": 100, "q": 6}
_MANY = {0: 0.0} | {j: 0.5 * (-1) ** j for j in range(3, 183, 3)}
CASES = {
    "shifted": Case(
        "Two true columns shifted by 1000: both kept",
        COUNTS,
        0.95,
        lambda result, design: result.fixed[[1, 5]].all() and result.random[1],
        {"after": shifted},
    ),
    "refit": Case("Binary: error of beta below PQL's mean of 0.38", BINARY, 0.9, error_below(0.38)),
    "overdispersed": Case("Overdispersed counts: exact", COUNTS, 0.83, edits={"alpha": 1 / 3}),
    "short": Case(
        "Binary, 8 rows a subject, slope sd 0.9: slope found",
        replace(BINARY, visits=(8, 8), sd={0: 1.2, 1: 0.9}, subjects=150),
        0.8,
        has_slope(1),
    ),
    "time-counts": Case(
        "Counts, slope on time 0..9 correlated -0.9 with the intercept: found",
        replace(
            COUNTS, beta={0: 0.5, 1: 0.05, 5: 0.25}, sd={0: 0.6, 1: 0.08}, correlation=-0.9, **_TIME
        ),
        1.0,
        has_slope(1),
        {"before": time_in_column_1},
    ),
    "time-binary": Case(
        "Binary, slope on time 0..9 correlated 0.9 with the intercept: found",
        replace(
            BINARY, beta={0: -0.5, 1: 0.1, 5: 0.8}, sd={0: 1.0, 1: 0.2}, correlation=0.9, **_TIME
        ),
        0.53,
        has_slope(1),
        {"before": time_in_column_1},
    ),
    "constant": Case(
        "Slope candidates constant within subjects: left out",
        COUNTS,
        1.0,
        lambda result, design: not result.random[3:5].any(),
        {"before": constant_within_subjects},
    ),
    "many": Case(
        "Binary, 60 true columns of 200: all found",
        replace(BINARY, beta=_MANY, sd={0: 1.0}, p=201, capacity=mixed.Capacity(72, 2)),
        0.9,
        lambda result, design: result.fixed[list(design.beta)].all() and succeeded(result.status),
    ),
    "separation": Case(
        "A dummy whose counts are all zero: kept, with the status SEPARATION",
        COUNTS,
        1.0,
        lambda result, design: result.fixed[20] and result.status == Status.SEPARATION,
        {"after": dummy_with_zero_counts},
    ),
    "duplicates": Case(
        "Duplicate columns: one of each", COUNTS, 0.95, one_of_each_duplicate, {"after": duplicated}
    ),
    "no-intercept": Case(
        "No random effect at all: none selected",
        replace(COUNTS, sd={0: 0.0}),
        0.95,
        lambda result, design: not result.random.any() and succeeded(result.status),
    ),
    "outlier": Case("One count of 500: exact", COUNTS, 0.97, edits={"after": gross_outlier}),
    "confounded": Case(
        "A null covariate that follows the random intercept: left out",
        COUNTS,
        0.92,
        lambda result, design: not result.fixed[20],
        {"before": follows_the_intercept},
    ),
    "zeros": Case("30% extra zeros: exact", COUNTS, 0.55, edits={"after": extra_zeros}),
    "zeros-flagged": Case(
        "30% extra zeros: reported as overdispersed, with no false slope",
        COUNTS,
        0.95,
        lambda result, design: result.overdispersed and not result.random[3:].any(),
        {"after": extra_zeros},
    ),
    "alpha-2": Case(
        "Variance mu + 2 mu^2: converged",
        COUNTS,
        1.0,
        lambda result, design: succeeded(result.status),
        {"alpha": 2.0},
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| Case | Share right |\n|---|---|")
    for name in arguments.cases:
        case = CASES[name]
        print(f"| {case.description} | {case.share(arguments.replicates):.0%} |", flush=True)


if __name__ == "__main__":
    main()
