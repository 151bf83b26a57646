"""Minimise a quadratic plus a concave penalty on the norms of groups of coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.numerics.small import choose

Map = Callable[[Array], Array]


class Solution(NamedTuple):
    value: Array
    residual: Array  # the largest violation of the optimality conditions
    iterations: Array


def optimality_residual(value: Array, gradient: Array, norms: Map, slope: Map) -> Array:
    """How far each group is from optimal, given the gradient of the smooth part.

    A non-zero group needs gradient + slope(norm) value / norm = 0, and a zero group needs the norm
    of its gradient to be at most slope(0).
    """
    size = norms(value)
    pull = slope(size)
    violation = norms(gradient + pull * value / jnp.where(size > 0, size, 1.0))
    return jnp.where(size > 0, violation, jnp.maximum(violation - pull, 0.0))


class _State(NamedTuple):
    value: Array
    image: Array  # H value
    ahead: Array  # the value, extrapolated
    ahead_image: Array
    run: Array  # steps since the momentum was last reset
    bound: Array  # on the curvature
    moved: Array
    iterations: Array


def minimise(
    hessian: Map,
    linear: Array,
    norms: Map,
    slope: Map,
    start: Array,
    tolerance: ArrayLike,
    max_iterations: int,
    known_curvature: ArrayLike = 0.0,
) -> Solution:
    """Minimise 1/2 c'Hc - linear'c + sum over groups of pen(norm of the group's c).

    Accelerated proximal gradient with restarts. Each step replaces the penalty by its tangent,
    which lies above it, so the proximal map is a soft threshold for every penalty.

    Args:
        hessian: c -> Hc, with a diagonal near 1 apart from `known_curvature`.
        norms: gives each coefficient the norm of its group, or something that broadcasts to that.
        slope: the penalty's derivative at those norms.
        known_curvature: a bound, constant within groups, on a badly scaled part of H.
    """

    def step(s: _State) -> _State:
        metric = s.bound + known_curvature
        target = s.ahead - (s.ahead_image - linear) / metric
        threshold = slope(norms(s.value)) / metric
        value = target * jnp.maximum(1 - threshold / jnp.maximum(norms(target), 1e-300), 0.0)
        image, move = hessian(value), value - s.ahead
        too_long = jnp.vdot(move, image - s.ahead_image - metric * move) > 1e-24
        run = jnp.where(jnp.vdot(metric * move, value - s.value) < 0, 0.0, s.run + 1)
        momentum = run / (run + 3)
        taken = _State(
            value,
            image,
            value + momentum * (value - s.value),
            image + momentum * (image - s.image),
            run,
            s.bound,
            jnp.max(norms(metric * move) + norms(metric * (value - s.value))),
            s.iterations,
        )
        s = choose(too_long, s._replace(bound=1.6 * s.bound), taken)
        return s._replace(iterations=s.iterations + 1)

    image = hessian(start)
    run, bound, moved = jnp.array([0.0, 1.6, jnp.inf])
    first = _State(start, image, start, image, run, bound, moved, jnp.int32(0))
    last = lax.while_loop(
        lambda s: (s.moved > tolerance) & (s.iterations < max_iterations), step, first
    )
    residual = jnp.max(optimality_residual(last.value, last.image - linear, norms, slope))
    return Solution(last.value, residual, last.iterations)
