"""The equations that a fit solves, and the derivative that they imply.

A likelihood fit sets its score to zero. A pseudo-response fit sets to zero the working model's
score, less the slope of any penalty. Each is a residual in theta, which `differentiable` hands to
the shared implicit rule with the selected set held fixed.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.families import Family
from jglmm.mixed.likelihood import eta_at_modes, evaluate
from jglmm.mixed.maximise import Model, gradient, unpack
from jglmm.mixed.variance import dispersion_scoring, factor_scoring
from jglmm.mixed.working import Precision, precision, pseudo_response
from jglmm.numerics.implicit import implicit


def likelihood_residual(
    family: Family, nodes: int, theta: Array, model: Model, modes: Array
) -> Array:
    """The score of the marginal likelihood."""
    point = evaluate(model.data, family, unpack(family, model, theta), modes, nodes)
    return gradient(family, model, theta, point)


def working_model(
    family: Family, theta: Array, model: Model, modes: Array
) -> tuple[Precision, Array, Array]:
    """P, eta and the residual Y - X beta - Z b, at the modes."""
    data, parameters = model.data, unpack(family, model, theta)
    eta = eta_at_modes(data, family, parameters, modes)
    working = pseudo_response(data, family, eta, parameters.dispersion)
    residual = working.response - (eta - data.offset)
    return precision(data, working.weight, parameters.factor), eta, residual


def working_residual(family: Family, theta: Array, model: Model, modes: Array) -> Array:
    """The score of the working model that theta itself gives: zero at a PQL estimate."""
    p, eta, residual = working_model(family, theta, model, modes)
    data, dispersion = model.data, unpack(family, model, theta).dispersion
    beta_score = (data.to_rows(data.subject_weight) * p.weight * residual) @ data.x
    factor_score = factor_scoring(p, p.totals(residual))[0]
    dispersion_score = dispersion_scoring(p, family, eta, dispersion, residual)[0]
    score = jnp.concatenate([beta_score, factor_score, dispersion_score[None]])
    return jnp.where(model.free, score, 0.0)


def jacobian(function: Callable[[Array], Array], at: Array, free: Array) -> Array:
    """The Jacobian's columns for the `free` inputs, one at a time so that memory stays small."""
    value, linear = jax.linearize(function, at)
    columns = lax.map(
        lambda j: lax.cond(
            free[j], lambda: linear(jnp.asarray(jnp.arange(len(at)) == j, float)), lambda: 0 * value
        ),
        jnp.arange(len(at)),
    )
    return columns.T


def invert_on(matrix: Array, free: Array) -> Array:
    """The inverse on the `free` entries, and zero elsewhere.

    The ridge leaves alone the rotations of L that a singular D makes flat.
    """
    both = free[:, None] & free
    size = jnp.where(free, jnp.abs(jnp.diag(matrix)) + 1e-100, 1.0) ** -0.5
    scale = jnp.outer(size, size)
    balanced = jnp.where(both, matrix * scale, 0.0) + jnp.diag(jnp.where(free, 1e-11, 1.0))
    return jnp.where(both, jnp.linalg.inv(balanced) * scale, 0.0)


def differentiable(
    residual: Callable[..., Array], theta: Array, model: Model, *inputs: Any
) -> Array:
    """Return `theta`, with the derivative that `residual(theta, model, *inputs) = 0` implies."""

    def solve(theta: Array, inputs: tuple[Any, ...], vector: Array) -> Array:
        free = inputs[0].free
        return -invert_on(-jacobian(lambda at: residual(at, *inputs), theta, free), free) @ vector

    return implicit(lambda at, inputs: residual(at, *inputs), theta, (model, *inputs), solve)
