"""What to estimate: the theta at which E Q(theta, Y, X) = 0.

A target is a pytree. Changing its numbers, such as a quantile's level, compiles nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_dataclass

from jglmm import families
from jglmm.el.newton import by_column
from jglmm.missing.data import Sample, one_response
from jglmm.missing.laws import least_squares
from jglmm.missing.tilted import Tilted

STATIC = {"static": True}


class Target(ABC):
    """Q, and its expectation m0 under the nonrespondents' law."""

    @abstractmethod
    def guess(self, sample: Sample) -> Array:
        """(p,) a theta to start from."""

    @abstractmethod
    def rows(self, theta: Array, y: Array, x: Array) -> Array:
        """(n, q) Q, from y of shape (n, d)."""

    def reduce(self, law: Tilted) -> Any:
        """What m0 needs of the law. If Q is linear in y, the mean is enough."""
        return law.mean

    def expected(self, theta: Array, reduced: Any, x: Array) -> Array:
        """(n, q) m0, from the result of `reduce`."""
        return self.rows(theta, reduced, x)


@register_dataclass
@dataclass(frozen=True)
class Mean(Target):
    """The mean of each component of y."""

    def guess(self, sample: Sample) -> Array:
        y, _, weight = sample.respondents
        return weight @ y / weight.sum()

    def rows(self, theta: Array, y: Array, x: Array) -> Array:
        return y - theta[None]


@register_dataclass
@dataclass(frozen=True)
class Regression(Target):
    """The coefficients of a generalised linear model of y on the design, in the whole population.

    For a vector response, those of each component in turn.
    """

    family: families.Family = field(default=families.gaussian(), metadata=STATIC)

    def guess(self, sample: Sample) -> Array:
        eta = self.family.start(families.Response(sample.y))
        seen = sample.weight * (sample.delta + sample.gamma)
        return least_squares(eta, sample.design, seen).T.ravel()

    def rows(self, theta: Array, y: Array, x: Array) -> Array:
        columns = by_column(x)
        scores = (
            self.family.score(families.Response(response), coefficients @ columns, 1.0)
            for response, coefficients in zip(y.T, theta.reshape(-1, len(columns)), strict=True)
        )
        return jnp.vstack([score[None] * columns for score in scores]).T


@register_dataclass
@dataclass(frozen=True)
class Quantile(Target):
    """The value below which a share `level` of y, or of one of its components, lies."""

    level: Any = 0.5
    component: Any = 0

    def guess(self, sample: Sample) -> Array:
        return jnp.zeros(1)

    def rows(self, theta: Array, y: Array, x: Array) -> Array:
        return (y[:, self.component, None] <= theta[0]).astype(float) - self.level

    def reduce(self, law: Tilted) -> Tilted:
        return law

    def expected(self, theta: Array, reduced: Tilted, x: Array) -> Array:
        return reduced.cdf(theta[0], self.component)[:, None] - self.level


@register_dataclass
@dataclass(frozen=True)
class Moments(Target):
    """Any `function(theta, y, x)` of one row that returns q >= p moments, smooth in theta.

    m0 is a Gauss rule on `nodes` nodes, exact for a polynomial in y of degree below twice that.
    """

    function: Callable[[Array, Array, Array], Any] = field(metadata=STATIC)
    start: Any
    nodes: int = field(default=32, metadata=STATIC)

    def guess(self, sample: Sample) -> Array:
        return jnp.atleast_1d(jnp.asarray(self.start, float))

    def rows(self, theta: Array, y: Array, x: Array) -> Array:
        def one_row(y: Array, x: Array) -> Array:
            return jnp.asarray(self.function(theta, one_response(y), x), float).ravel()

        return jax.vmap(one_row)(y, x)

    def reduce(self, law: Tilted) -> Any:
        return law.points(self.nodes)

    def expected(self, theta: Array, reduced: Any, x: Array) -> Array:
        at_points = jax.vmap(self.rows, (None, 0, None))(theta, reduced.values, x)
        return jnp.sum(reduced.probability[..., None] * at_points, axis=0)
