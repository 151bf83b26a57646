"""What a model remembers of its fitting, and its arrays with and without padding."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jglmm import mixed
from jglmm.mixed import Fit
from jglmm.numerics.buckets import bucket
from jglmm.numerics.status import Status
from jglmm.tables import limits
from jglmm.tables.problem import Problem, pad
from jglmm.tables.programs import run


@dataclass(frozen=True)
class Origin:
    """The data and options of a fit. A loaded model has none."""

    problem: Problem
    fixed: np.ndarray  # the candidate columns that are in the model
    random: np.ndarray
    inputs: dict[str, Any]  # the arrays that `mixed.select` or `mixed.fit` was given
    options: dict[str, Any]  # and its static arguments
    selection: Any  # the `mixed.Selection`, or None after `fit`
    nodes: int | None  # of the quadrature

    def arrays(self, fit: Fit) -> dict[str, Any]:
        """The data on the model's columns, and the fit, padded alike. Missing rows weigh 0."""
        p, q = padded_widths(fit)
        data = self.problem.on(self.fixed, self.random, p, q)
        data = data._replace(weight=data.weight * pad(self.problem.known, len(data.y)))
        return {"data": data, "fit": resized(fit, len(data.subject_weight), p, q)}


def run_select(inputs: dict[str, Any], options: dict[str, Any]) -> Any:
    """Run `mixed.select`, enlarging the capacity in `options` until the model fits."""
    while (chosen := run(mixed.select, inputs, **options)).status == Status.CAPACITY:
        options["capacity"] = limits.enlarged(options["capacity"], *chosen.needed, grow=True)
    return chosen


def padded_widths(fit: Fit) -> tuple[int, int]:
    return bucket(len(fit.beta), 8, 1), bucket(len(fit.random_cov), 2, 1)


def trimmed(fit: Any, fixed: np.ndarray, random: np.ndarray) -> Any:
    """A `Fit` on some of its columns."""
    return fit._replace(
        beta=fit.beta[fixed],
        se=fit.se[fixed],
        beta_cov=fit.beta_cov[fixed][:, fixed],
        robust_cov=fit.robust_cov[fixed][:, fixed],
        random_cov=fit.random_cov[random][:, random],
        effects=fit.effects[:, random],
        effects_cov=fit.effects_cov[:, random][:, :, random],
    )


def resized(fit: Any, n: int, p: int, q: int) -> Any:
    """A `Fit` padded to n subjects, p fixed columns and q random ones."""
    return fit._replace(
        beta=pad(fit.beta, p),
        se=pad(fit.se, p),
        beta_cov=pad(fit.beta_cov, p, p),
        robust_cov=pad(fit.robust_cov, p, p),
        random_cov=pad(fit.random_cov, q, q),
        effects=pad(fit.effects, n, q),
        effects_cov=pad(fit.effects_cov, n, q, q),
    )
