"""The random step, equation (8):

    b minimises 1/2 (Y - Zb)'Q(Y - Zb) + 1/2 sum_i b_i'D^+ b_i + n sum_k pen(s_k b*_k).

b*_k^2 is the mean of b_ik^2 over subjects, and s_k^2 the mean of z_ik'W_i z_ik, so an effect that
is absent has a size near 1. A term of several columns takes the norm over them, at the level times
sqrt(df). The solution gives the support only: shrunken effects would underestimate D.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jglmm.mixed.data import Data
from jglmm.mixed.fixed_step import term_levels, term_totals, term_widths
from jglmm.mixed.working import Projection, Working
from jglmm.numerics.proximal import Solution, minimise
from jglmm.numerics.small import take
from jglmm.penalties import Penalty

_NEGLIGIBLE = 1e-4  # D^+ counts a variance as zero below this share of a subject's error variance


def effect_scales(data: Data, q: Projection) -> Array:
    """s_k; a column of zeros gets 1."""
    squared = q.weight @ data.z**2 / jnp.sum(data.subject_weight)
    return jnp.sqrt(jnp.where(squared > 0, squared, 1.0))


def effect_sizes(data: Data, q: Projection, effects: Array, term: Array) -> Array:
    """s_k b*_k, as the norm over each column's term."""
    mean_square = data.subject_weight @ effects**2 / jnp.sum(data.subject_weight)
    return jnp.sqrt(term_totals(effect_scales(data, q) ** 2 * mean_square, term))


def _scaled_pseudo_inverse(covariance: Array, scales: Array) -> Array:
    """D^+ for the effects s_k b_k."""
    values, vectors = jnp.linalg.eigh(covariance * jnp.outer(scales, scales))
    return (vectors * jnp.where(values > _NEGLIGIBLE, 1 / values, 0.0)) @ vectors.T


def _defaults(data: Data, slots: Array | None, term: Array | None) -> tuple[Array, Array]:
    every = jnp.arange(data.z.shape[1])
    return every if slots is None else slots, every if term is None else term


@jax.jit(static_argnames="penalty")
def random_objective(
    effects: Array,
    data: Data,
    working: Working,
    q: Projection,
    covariance: Array,
    penalty: Penalty,
    level: ArrayLike,
    slots: Array | None = None,
    term: Array | None = None,
) -> Array:
    """The value of (8) at `effects`, (n, q). `covariance` is D on the columns `slots` of Z."""
    slots, term = _defaults(data, slots, term)
    residual, scales = working.response - data.random_part(effects), effect_scales(data, q)
    scaled = take(effects * scales, slots)
    ridge = jnp.sum(scaled @ _scaled_pseudo_inverse(covariance, take(scales, slots)) * scaled, 1)
    values = penalty.value(effect_sizes(data, q, effects, term), term_levels(level, term))
    width, omega = term_widths(term), data.subject_weight
    return (residual @ q.times(residual) + omega @ ridge) / 2 + omega.sum() * (values / width).sum()


@jax.jit(static_argnames=("penalty", "max_iterations"))
def random_step(
    data: Data,
    working: Working,
    q: Projection,
    covariance: Array,
    penalty: Penalty,
    level: ArrayLike,
    start: Array | None = None,
    slots: Array | None = None,
    term: Array | None = None,
    allowed: ArrayLike = True,
    tolerance: ArrayLike = 1e-8,
    max_iterations: int = 5000,
) -> Solution:
    """Solve (8) for b, (n, q), from `start`; effects that are not `allowed` stay at zero.

    `covariance` is D on the columns `slots` of Z (by default all), and D is zero elsewhere.
    """
    slots, term = _defaults(data, slots, term)
    omega, scales, levels = data.subject_weight, effect_scales(data, q), term_levels(level, term)
    # In c_ik = sqrt(omega_i / n) s_k b_ik, (8) over n is a quadratic plus pen(norm of c_k).
    share = jnp.sqrt(omega / omega.sum())[:, None]
    to_effects = jnp.where((share > 0) & allowed, 1 / (share * scales), 0.0)
    placed = jnp.asarray(slots[:, None] == jnp.arange(len(term)), float)
    ridge = _scaled_pseudo_inverse(covariance, take(scales, slots)) @ placed

    def pulled_back(rows: Array) -> Array:
        return to_effects * data.by_subject(q.times(rows)[:, None] * data.z) / omega.sum()

    solution = minimise(
        lambda c: pulled_back(data.random_part(to_effects * c)) + take(c, slots) @ ridge * allowed,
        pulled_back(working.response),
        lambda c: jnp.sqrt(term_totals(jnp.sum(c**2, 0), term)),
        lambda size: penalty.slope(size, levels),
        jnp.zeros_like(to_effects) if start is None else start * share * scales * allowed,
        tolerance,
        max_iterations,
        known_curvature=term_totals(jnp.abs(ridge).sum(0), term),
    )
    return solution._replace(value=to_effects * solution.value)
