"""The response model (1), P(responds | x, y) = expit(g(x) + tilt'y), and what identifies it.

Each of its estimating equations is the gradient of a loss by row, so one minimiser solves them all.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jglmm.el.newton import (
    Descent,
    Probe,
    cholesky,
    descend,
    gram,
    is_singular,
    solve_definite,
)
from jglmm.missing.data import Data, Sample, as_sample
from jglmm.missing.laws import least_squares
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.status import Status, first_failure, succeeded

WEAK = 10.0  # an instrument whose F statistic is lower is weak


def minimise_loss(loss: Callable[[Array], Array], start: Array, weight: Array) -> Descent:
    """Minimise weight @ loss(point) by Newton's method. Negative curvature has its sign turned."""

    def total(point: Array) -> Array:
        return weight @ jnp.where(weight == 0, 0.0, loss(point))

    def probe(point: Array, _: None) -> Probe:
        (value, gradient), linear = jax.linearize(jax.value_and_grad(total), point)
        hessian = jax.vmap(linear)(jnp.eye(len(point)))[1]
        scale = 1 / jnp.sqrt(jnp.maximum(jnp.abs(jnp.diag(hessian)), 1e-200))
        if len(point) == 1:
            step = -gradient * scale**2
        else:
            curvature, axes = jnp.linalg.eigh(hessian * jnp.outer(scale, scale))
            step = -scale * (axes @ ((scale * gradient) @ axes / jnp.abs(curvature).clip(1e-14)))
        return Probe(value, step, -gradient @ step)

    return descend(probe, start)


def follow_up_loss(tilt: Array, log_normaliser: Array, sample: Sample) -> Array:
    """Minus log f0 on the followed-up rows, but for a constant. Its gradient is (R2)."""
    return jnp.where(sample.gamma > 0, sample.y @ tilt + log_normaliser, 0.0)


def instrument_loss(coefficients: Array, log_normaliser: Array, sample: Sample) -> Array:
    """Minus the log-likelihood of responding, given x alone (E6)."""
    logit = sample.h @ coefficients - log_normaliser
    return jax.nn.softplus(logit) - sample.delta * logit


def instrument_strength(sample: Sample) -> Array:
    """The F statistic of the instruments in the respondents' least-squares fit.

    For a vector response, that of the combination of components which they predict worst.
    """
    y, x, weight = sample.respondents
    full, short = (gram(y - c @ least_squares(y, c, weight), weight) for c in (x, sample.h))
    factor = cholesky(full)
    whiten = solve_definite(full, factor)
    gain = jnp.linalg.eigvalsh(whiten.T @ (short - full) @ whiten)[0]
    return gain * (weight.sum() - x.shape[1]) / (x.shape[1] - sample.h.shape[1])


def odds_against(coefficients: Array, tilt: Array, sample: Sample) -> Array:
    """1 / pi - 1 for the respondents, and 0 for the rest."""
    responded = (sample.delta > 0) & (sample.weight != 0)
    logit = sample.h @ coefficients + sample.y @ tilt
    return jnp.where(responded, jnp.exp(-jnp.where(responded, logit, 0.0)), 0.0)


def calibration_loss(coefficients: Array, tilt: Array, sample: Sample) -> Array:
    """A convex loss whose gradient is minus (E3)."""
    return odds_against(coefficients, tilt, sample) + (1 - sample.delta) * (sample.h @ coefficients)


def find_calibration(tilt: Array, sample: Sample) -> tuple[Array, Array]:
    """Solve (E3). Returns the coefficients, with no derivative, and a status."""
    h, weight = sample.h, sample.respondents.weight
    # Start where the odds vary least, and add up to the number of nonrespondents.
    targets = jnp.column_stack([-sample.y @ tilt, jnp.ones(len(h))])
    level, constant = least_squares(targets, h, weight).T
    start = level + constant * jnp.log(
        weight @ odds_against(level, tilt, sample) / sample.n_nonrespondents
    )
    found = minimise_loss(lambda at: calibration_loss(at, tilt, sample), start, sample.weight)
    return found.point, first_failure(
        (~jnp.isfinite(jnp.sum(h) + jnp.sum(sample.y @ tilt)), Status.NON_FINITE),
        (is_singular(gram(h, weight)), Status.COLLINEAR),
        (sample.n_nonrespondents == 0, Status.SEPARATION),
        (~succeeded(found.status), Status.INFEASIBLE),
    )


class Calibration(NamedTuple):
    """The response model pi = expit(h'coefficients + tilt'y) at a given tilt."""

    coefficients: Array  # (k,) a
    residual: Array  # (k,) the weighted sum of `calibration_rows`; zero at the solution
    status: Array  # INFEASIBLE if no weighting of the respondents resembles the nonrespondents


def calibration_rows(
    coefficients: Array, h: Array, y: Array, responded: Array, tilt: ArrayLike
) -> Array:
    """The (n, k) terms (delta / pi - 1) h of (E3). y is read only where `responded`."""
    sample = as_sample(Data(y, h, responded, None, jnp.ones(len(h))))
    odds = odds_against(coefficients, jnp.ravel(jnp.asarray(tilt, float)), sample)
    return (odds - 1 + sample.delta)[:, None] * h


@jax.jit
def calibrate(
    h: Array, y: Array, responded: Array, tilt: ArrayLike, weight: Array | None = None
) -> Calibration:
    """Solve sum_i weight_i (delta_i / pi_i - 1) h_i = 0 for the coefficients of `h` (E3).

    `h` is (n, k) with an intercept and no column of zeros. y is read only where `responded`, and
    rows of weight zero are padding. The result is differentiable in everything.
    """
    require_float64()
    weight = jnp.ones(len(h)) if weight is None else weight
    inputs = jnp.ravel(jnp.asarray(tilt, float)), as_sample(Data(y, h, responded, None, weight))
    found, status = find_calibration(*jax.lax.stop_gradient(inputs))

    def residual(coefficients: Array, inputs: tuple[Array, Sample]) -> Array:
        return -jax.grad(lambda at: inputs[1].weight @ calibration_loss(at, *inputs))(coefficients)

    inputs = mask_failed(inputs, succeeded(status))
    coefficients = implicit(residual, found, inputs)
    return Calibration(coefficients, residual(coefficients, inputs), status)
