"""Extra moment conditions, brought in by empirical likelihood with subjects as the units.

Let g_i(beta) be subject i's moments, G the derivative of their sum, and f_i the subject's influence
on beta. Maximum empirical likelihood on the scores and the moments together is, to first
order, the same as

    solving for the Lagrange multiplier on the rows g_i + G f_i alone, and
    fitting the model with the weight n p_i on subject i,

until neither changes. docs/mathematics.md derives this.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike

from jglmm import el
from jglmm.mixed.candidates import Scaling
from jglmm.mixed.data import Data
from jglmm.mixed.loop import Pass
from jglmm.mixed.working import Precision
from jglmm.numerics.small import solve_on, spread


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Moments:
    """`function(beta, data, known)` gives (n, r) rows, one a subject, whose mean is zero.

    `beta` and `data` are in the user's columns, and `known` is any pytree. Write each moment as a
    sum over rows with `data.weight`: with missing responses it includes inverse probabilities.
    """

    function: Callable[[Array, Data, Any], Array] = field(metadata={"static": True})
    known: Any = None


@dataclass(frozen=True)
class _MeanRows:
    def __call__(self, beta: Array, data: Data, known: Array) -> Array:
        return data.by_subject(data.weight * (data.y - data.response.size * known))[:, None]


def known_mean(value: ArrayLike) -> Moments:
    """The mean of the response over the population's rows (for trials, the share of successes)."""
    return Moments(_MeanRows(), value)


class Tilting(NamedTuple):
    rows: Array  # (n, r) g_i + G f_i
    subject_weight: Array  # (n,) n p_i
    statistic: Array  # -2 log R: chi-square on r if the moments hold
    status: Array


class Conditions(NamedTuple):
    """Moments, with what takes a model's standardised beta to their arguments."""

    moments: Moments
    data: Data  # with all of the user's columns
    columns: Array  # (K,) the model's columns among those

    def solve(self, scaling: Scaling, beta: Array, p: Precision, row_score: Array) -> Tilting:
        """The Lagrange solve. X is `p.data.x`, and X' `row_score` is the model's score."""
        data, extra, omega = self.data, self.data.extra, p.data.subject_weight

        def rows_at(beta: Array, response_model: Array | None) -> Array:
            weight = data.weight
            if extra is not None:
                weight *= extra._replace(coefficients=response_model).inverse_probability(data.y)
            beta = spread(scaling.coefficients(beta), self.columns, data.x.shape[1])
            rows = self.moments.function(beta, data._replace(weight=weight), self.moments.known)
            if rows.ndim != 2 or len(rows) != len(omega):
                raise ValueError(f"moments must have shape ({len(omega)}, r), not {rows.shape}")
            return rows

        at = beta, None if extra is None else extra.coefficients
        slopes = jax.jacfwd(lambda at: omega @ rows_at(*at))(at)
        scores = data.by_subject(row_score[:, None] * p.data.x)
        rows = rows_at(*at) + scores @ solve_on(p.gram(), scaling.usable, slopes[0].T)
        if extra is not None:
            rows += extra.influence @ slopes[1].T
        solution = el.solve(rows, omega)
        return Tilting(rows, solution.weights * omega.sum(), solution.statistic, solution.status)


def conditions_on(moments: Moments | None, data: Data, columns: Array) -> Conditions | None:
    return None if moments is None else Conditions(moments, data, columns)


def loop_weights(moments: Moments | None, data: Data) -> Callable[[Pass], Array] | None:
    """The step of the loop that solves for the multiplier and reweights the subjects."""
    if moments is None:
        return None

    def weights(this: Pass) -> Array:
        c, old, p = this.candidates, this.estimate, this.precision
        x = c.fixed_columns(old.fixed)
        row_score = p.times(this.working.response - x @ old.beta)
        conditions, p = Conditions(moments, data, old.fixed), p._replace(data=p.data._replace(x=x))
        return conditions.solve(c.x.take(old.fixed), old.beta, p, row_score).subject_weight

    return weights
