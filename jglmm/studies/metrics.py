"""Measures of performance, each a mean over replicates with its Monte Carlo standard error.

A failed replicate counts as a miss in coverage and exact recovery, and is left out of the other
metrics. See Morris, White and Crowther (2019, Statistics in Medicine 38) for the measures.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Outcomes = Mapping[str, np.ndarray]  # a method's entries, stacked over replicates


class Truth(NamedTuple):
    """What the methods should find."""

    values: Mapping[str, float]  # by name, in the order of a method's "estimate"
    fixed: Sequence[bool] | None = None  # true fixed effects; only these are reported by term
    random: Sequence[bool] | None = None
    intercept: bool = False  # the first column is an intercept, which counts of positives skip

    @property
    def vector(self) -> np.ndarray:
        return np.array(list(self.values.values()), float)

    @property
    def reported(self) -> np.ndarray:
        return np.ones(len(self.values), bool) if self.fixed is None else np.array(self.fixed, bool)


class Metric(NamedTuple):
    """The mean of `measure(outcomes, truth)`, which gives a value for each replicate.

    Its shape is (replicates,), or (replicates, k) for a value by term. NaN is left out.
    """

    measure: Callable[[Outcomes, Truth], Any]
    needs: tuple[str, ...] = ()  # skipped for a method that lacks one of these entries
    root: bool = False  # report the square root of the mean
    failure: float = np.nan  # what a failed replicate scores


def _error(outcomes: Outcomes, truth: Truth) -> np.ndarray:
    return outcomes["estimate"] - truth.vector


def _covers(outcomes: Outcomes, truth: Truth) -> np.ndarray:
    return (outcomes["lower"] <= truth.vector) & (truth.vector <= outcomes["upper"])


def _exact(*parts: str) -> Metric:
    def measure(outcomes: Outcomes, truth: Truth) -> Any:
        return np.hstack([outcomes[part] == getattr(truth, part) for part in parts]).all(axis=1)

    return Metric(measure, parts, failure=0.0)


def _positives(part: str, real: bool) -> Metric:
    def measure(outcomes: Outcomes, truth: Truth) -> np.ndarray:
        picked = outcomes[part] & (np.array(getattr(truth, part)) == real)
        return picked[:, int(truth.intercept) :].sum(axis=1)

    return Metric(measure, (part,))


_POINT, _INTERVAL = ("estimate",), ("lower", "upper")

STANDARD: Mapping[str, Metric] = {
    "exact": _exact("fixed", "random"),
    "exact_fixed": _exact("fixed"),
    "exact_random": _exact("random"),
    "true_fixed": _positives("fixed", True),
    "false_fixed": _positives("fixed", False),
    "true_random": _positives("random", True),
    "false_random": _positives("random", False),
    "l2_error": Metric(lambda o, t: np.linalg.norm(_error(o, t), axis=1), _POINT),
    "mean_coverage": Metric(
        lambda o, t: _covers(o, t)[:, t.reported].mean(1), _INTERVAL, failure=0
    ),
    "bias": Metric(_error, _POINT),
    "rmse": Metric(lambda o, t: _error(o, t) ** 2, _POINT, root=True),
    "coverage": Metric(_covers, _INTERVAL, failure=0.0),
    "length": Metric(lambda o, t: o["upper"] - o["lower"], _INTERVAL),
}


class _Mean:
    """A running mean and sum of squares by column, in memory that does not grow with the rows."""

    def __init__(self) -> None:
        self.count = self.total = self.squares = np.zeros(())

    def add(self, values: np.ndarray) -> None:
        count, total = (~np.isnan(values)).sum(axis=0), np.nansum(values, axis=0)
        within = np.nansum((values - total / count) ** 2, axis=0)
        between = (total / count - self.total / self.count) ** 2 / (1 / count + 1 / self.count)
        self.squares = self.squares + within + np.where(count * self.count > 0, between, 0)
        self.count, self.total = self.count + count, self.total + total

    def result(self, root: bool) -> tuple[np.ndarray, np.ndarray]:
        mean, error = self.total / self.count, np.sqrt(self.squares / (self.count - 1) / self.count)
        error = np.where(error < 1e-13 * abs(mean), 0, error)  # rounding alone
        if root:  # the delta method
            return np.sqrt(mean), np.where(error == 0, 0, error / (2 * np.sqrt(mean)))
        return mean, error


@np.errstate(all="ignore")  # failed replicates hold NaN and infinities
def summarise(
    blocks: Iterable[Outcomes], truth: Truth, metrics: Mapping[str, Metric]
) -> list[dict[str, Any]]:
    """Return a row for each metric and term of one cell, reading its replicates in blocks."""
    means: dict[str, _Mean] = {}
    replicates = failed = 0
    for outcomes in blocks:
        replicates += len(outcomes["failed"])
        failed += int(outcomes["failed"].sum())
        for name, metric in metrics.items():
            if set(metric.needs) <= outcomes.keys():
                values = np.array(metric.measure(outcomes, truth), float)
                values[outcomes["failed"]] = metric.failure
                means.setdefault(name, _Mean()).add(values)

    rows = []
    for name, mean in means.items():
        value, error = mean.result(metrics[name].root)
        terms: dict[str, Any] = {"": ()}
        if value.ndim:
            terms = {term: j for j, term in enumerate(truth.values) if truth.reported[j]}
        rows += [
            {"term": term, "metric": name, "value": float(value[j]), "mc_se": float(error[j])}
            | {"used": int(mean.count[j]), "replicates": replicates, "failed": failed}
            for term, j in terms.items()
        ]
    return rows
