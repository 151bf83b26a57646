"""Tilting by simulation: importance weights (3), resampling (4), and the user's own density.

A row's points stay fixed, and only their weights follow the parameters, as likelihood ratios. The
derivative in (E4) is then right even for an estimating function that jumps in y.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import logsumexp

from jglmm.el.newton import batched_map
from jglmm.missing.data import Respondents, one_response
from jglmm.missing.laws import Parametric, least_squares
from jglmm.missing.tilted import Points


@dataclass(frozen=True)
class Sampling:
    """Draw `draws` values for each row from f1, and resample `keep` of them by their weights.

    With `keep=None` all the draws are kept, with their weights, which adds less noise.
    """

    draws: int = 1000
    keep: int | None = 50

    def __post_init__(self) -> None:
        if self.draws < 2 or (self.keep is not None and self.keep < 1):
            raise ValueError(f"need draws >= 2 and keep >= 1, not {self.draws} and {self.keep}")


class Pool(NamedTuple):
    """Fixed points for each row. Their weight is exp(log f1 - tilt'y - log_base)."""

    values: Array  # (K, n, d)
    log_base: Array  # (K, n)

    def reweighted(self, law: Parametric, params: Array, tilt: Array, x: Array) -> Points:
        untilted = -law.loss(params, self.values, x) - self.log_base
        log_weight = untilted - self.values @ tilt
        log_normaliser = logsumexp(log_weight, axis=0) - logsumexp(untilted, axis=0)
        return Points(self.values, jax.nn.softmax(log_weight, axis=0), log_normaliser)


def anchor(points: Points, law: Parametric, params: Array, tilt: Array, x: Array) -> Pool:
    """The pool that gives back `points` at these parameters."""
    log_probability = jnp.log(jnp.maximum(points.probability, 1e-300))
    log_tilted = -law.loss(params, points.values, x) - points.values @ tilt
    return Pool(points.values, log_tilted - log_probability)


def draw(
    key: Array, law: Parametric, params: Array, tilt: Array, x: Array, sampling: Sampling
) -> tuple[Pool, Array]:
    """Sampling-importance-resampling, with fresh draws for each row.

    Also returns each row's effective size, 1 / sum of the squared weights (3).
    """
    params, tilt, x = jax.lax.stop_gradient((params, tilt, x))

    def one_row(row: tuple[Array, Array]) -> tuple[Array, Array]:
        drawing, resampling = jax.random.split(row[0])
        values = law.sample(drawing, params, row[1], sampling.draws)
        weights = jax.nn.softmax(-values @ tilt)
        if sampling.keep is not None:
            values = jax.random.choice(resampling, values, (sampling.keep,), p=weights)
        return values, 1 / (weights @ weights)

    values, size = batched_map(one_row, (jax.random.split(key, len(x)), x), sampling.draws)
    values = values.swapaxes(0, 1)
    drawn_at = jnp.zeros_like(tilt) if sampling.keep is None else tilt
    return Pool(values, -law.loss(params, values, x) - values @ drawn_at), size


@dataclass(frozen=True)
class Density(Parametric):
    """The user's own model for the respondents. It tilts by importance weights.

    Args:
        log_density: of (params, y, x) for one row.
        draw: one y, from (key, params, x) for one row.
        guess: the starting parameters, from every row's (y, x, weight).
        tilts: the lowest and highest tilt for which E exp(-tilt Y) is finite. Draws cannot reveal
            this. It is (0, 0) for Student's t, and (0, inf) for a heavy right tail alone.
    """

    log_density: Callable[[Array, Array, Array], Array]
    draw: Callable[[Array, Array, Array], Array]
    guess: Callable[[Array, Array, Array], Array]
    tilts: tuple[float, float]
    exact: ClassVar[bool] = False

    def start(self, respondents: Respondents) -> Array:
        y, x, weight = respondents
        return jnp.asarray(self.guess(jax.vmap(one_response)(y), x, weight), float)

    def loss(self, params: Array, y: Array, x: Array) -> Array:
        by_row = jax.vmap(lambda y, x: -self.log_density(params, one_response(y), x))
        return by_row(y, x) if y.ndim == 2 else jax.vmap(by_row, (0, None))(y, x)

    def sample(self, key: Array, params: Array, x: Array, count: int) -> Array:
        draws = jax.vmap(self.draw, (0, None, None))(jax.random.split(key, count), params, x)
        return draws.reshape(count, -1).astype(float)

    def tilt(self, params: Array, tilt: Array, respondents: Respondents, held: Pool) -> Points:
        return held.reweighted(self, params, tilt, respondents.x)

    def admits(self, tilt: Array) -> Array:
        return ~jnp.any((tilt < self.tilts[0]) | (tilt > self.tilts[1]))


LOGNORMAL = Density(  # the coefficients of log y, then the log of its standard deviation
    log_density=lambda params, y, x: (
        jax.scipy.stats.norm.logpdf(jnp.log(y), x @ params[:-1], jnp.exp(params[-1])) - jnp.log(y)
    ),
    draw=lambda key, params, x: jnp.exp(
        x @ params[:-1] + jnp.exp(params[-1]) * jax.random.normal(key)
    ),
    guess=lambda y, x, weight: jnp.append(least_squares(jnp.log(y)[:, None], x, weight), 0.0),
    tilts=(0.0, jnp.inf),
)
