"""The empirical likelihood ratio of a set of moment rows, by its Lagrange multiplier.

    R = max { prod (n p_i / w_i)^w_i : p_i >= 0, sum p_i = 1, sum p_i g_i = 0 },  n = sum w_i
    -log R = max over lambda of F = sum w_i log(1 + lambda'g_i)
    p_i = w_i / (n (1 + lambda'g_i))

Below w_i / n, where no solution lies, the logarithm is continued by a parabola, so F is concave and
finite everywhere (Owen 2001, Empirical Likelihood).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jglmm.el.newton import (
    TOLERANCE,
    Descent,
    Probe,
    by_column,
    cholesky,
    descend,
    gram_by_weight,
    is_singular,
    solve_factored,
)
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.status import Status, first_failure, succeeded


class Solution(NamedTuple):
    """The ratio at one point. After a failure the multiplier is 0 and the weights are w / n."""

    statistic: Array  # -2 log R; infinite if INFEASIBLE, NaN after any other failure
    multiplier: Array  # (q,) lambda
    weights: Array  # (n,) the probabilities p_i
    status: Array
    iterations: Array


def solve(
    rows: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    start: ArrayLike | None = None,
    adjusted: bool = False,
) -> Solution:
    """Test that the (n, q) `rows` have mean zero. The statistic is chi-square on q if they do.

    Args:
        weight: (n,) frequencies: 2 counts a row twice, and 0 marks padding.
        start: a multiplier to start from, such as the last one in a loop.
        adjusted: add the row of `adjust`, which keeps the statistic finite. The weights of the
            given rows then sum to less than 1.

    The status is INFEASIBLE if zero is not inside the rows' convex hull, COLLINEAR if the columns
    are linearly dependent (a column of zeros is), and NON_FINITE for such a row or a negative
    weight.

    >>> solve(jnp.array([[-1.0], [0.5], [2.0]])).statistic.round(3)
    Array(0.523, dtype=float64)
    """
    require_float64()
    return _solve(rows, weight, start, adjusted)


@partial(jax.jit, static_argnums=3)
def _solve(rows: Array, weight: Array | None, start: Array | None, adjusted: bool) -> Solution:
    columns, weight = checked(rows, weight)
    n = len(weight)
    if adjusted:
        columns, weight = adjust(columns, weight)
    fixed, counts, start = jax.lax.stop_gradient((columns, weight, start))
    second_moment = gram_by_weight(fixed)(counts)
    flaw = flaws(second_moment, counts)
    if start is None:  # Newton's first step from zero
        start = solve_factored(cholesky(second_moment), fixed @ counts)
    found = maximise(fixed, counts, jnp.where(succeeded(flaw), start, jnp.nan))
    status = jnp.where(succeeded(flaw), found.status, flaw)

    ok = succeeded(status)
    inputs = mask_failed((columns, weight), ok)
    multiplier = implicit(_stationary, jnp.where(ok, found.point, 0.0), inputs)
    statistic, weights = ratio(multiplier, inputs, status)
    return Solution(statistic, multiplier, weights[:n], status, found.iterations)


def checked(rows: ArrayLike, weight: ArrayLike | None) -> tuple[Array, Array]:
    """The (q, n) transpose, with padding set to zero, and the weights. All below work on these."""
    rows = jnp.asarray(rows, float)
    if rows.ndim != 2 or 0 in rows.shape:
        raise ValueError(f"moment rows must have shape (n, q) with n, q >= 1, not {rows.shape}")
    if weight is None:
        return by_column(rows), jnp.ones(len(rows))
    weight = jnp.asarray(weight, float)
    if weight.shape != rows.shape[:1]:
        raise ValueError(f"weight has shape {weight.shape}, but there are {len(rows)} rows")
    return jnp.where(weight[None] == 0, 0.0, by_column(rows)), weight


def flaws(second_moment: Array, weight: Array) -> Array:
    """The status of rows that no multiplier could serve."""
    return first_failure(
        (~jnp.all(jnp.isfinite(second_moment)) | (jnp.min(weight) < 0), Status.NON_FINITE),
        (is_singular(second_moment), Status.COLLINEAR),
    )


def adjust(columns: Array, weight: Array, scale: ArrayLike = 1.0) -> tuple[Array, Array]:
    """Add the row -max(1, log(n) / 2) mean(rows), so that zero is always inside the hull.

    The statistic is then bounded (Chen, Variyath and Abraham 2008). A smaller `scale` on the row
    raises the bound, and 0 makes the row padding.
    """
    n = weight.sum()
    row = -jnp.maximum(1.0, jnp.log(n) / 2) * scale * (columns @ weight) / n
    return jnp.column_stack([columns, row]), jnp.append(weight, jnp.sign(scale))


def dual(multiplier: Array, columns: Array, weight: Array) -> Array:
    """F, the function that the multiplier maximises."""
    return _pseudo_log(multiplier @ columns, weight, weight / weight.sum())[0]


def _pseudo_log(shift: Array, weight: Array, floor: Array) -> tuple[Array, Array, Array]:
    """F, and the first and minus the second derivative of its terms in shift_i = lambda'g_i."""
    clipped = jnp.maximum(1 + shift, floor)
    inverse = 1 / clipped
    below = (1 + shift - clipped) * inverse
    value = weight @ (jnp.log(clipped) + below - below**2 / 2)
    return value, weight * (1 - below) * inverse, weight * inverse**2


def _stationary(multiplier: Array, inputs: tuple[Array, Array]) -> Array:
    return jax.grad(dual)(multiplier, *inputs)


def maximise(columns: Array, weight: Array, start: Array, tolerance: float = TOLERANCE) -> Descent:
    """Minimise -F. The probe's `extra` is the Cholesky factor of its Hessian."""
    gram, floor = gram_by_weight(columns), weight / weight.sum()

    def probe(multiplier: Array, _: Array) -> Probe:
        shift = multiplier @ columns
        value, slope, curvature = _pseudo_log(shift, weight, floor)
        gradient = columns @ slope
        factor = cholesky(gram(curvature))
        step = solve_factored(factor, gradient)
        # A multiplier with every row on one side of it proves that zero is outside the hull. With
        # zero on a face of the hull, the multiplier instead doubles without end.
        highest = shift.max()
        outside = ((shift.min() >= 0) & (highest > 0)) | (highest > 1e15)
        return Probe(-value, step, jnp.where(outside, jnp.nan, gradient @ step), factor)

    found = descend(probe, start, jnp.eye(len(start)), tolerance)
    outside = (found.status == Status.NON_FINITE) & jnp.isfinite(found.probe.value)
    return found._replace(status=jnp.where(outside, jnp.int32(Status.INFEASIBLE), found.status))


def ratio(multiplier: Array, moments: tuple[Array, Array], status: Array) -> tuple[Array, Array]:
    """-2 log R and the probabilities, given the multiplier and how its search ended."""
    (columns, weight), ok = moments, succeeded(status)
    value, slope, _ = _pseudo_log(
        jnp.where(ok, multiplier @ columns, 0.0), weight, weight / weight.sum()
    )
    failure = jnp.where(status == Status.INFEASIBLE, jnp.inf, jnp.nan)
    return jnp.where(ok, jnp.where(value < 0, 0.0, 2 * value), failure), slope / weight.sum()
