"""Profile tests and intervals: -2 log R with the other coordinates minimised out.

Both walk away from the estimate along the path of minimisers, so each search starts near its
answer, and a step that leaves the convex hull is taken again at half the length.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfinv, gammaln
from jax.typing import ArrayLike

from jglmm.el.lagrange import dual, maximise, ratio
from jglmm.el.maximum import Fit, chi_square_tail
from jglmm.el.newton import solve_definite
from jglmm.el.saddle import Equations, Local, Rows, cold, minimise, restricted
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import choose
from jglmm.numerics.status import Status, first_failure, succeeded

MAX_STEPS = 60
HESSIAN_BUDGET = 200_000  # beyond this n p q, intervals update their Hessian and never compute it
TOLERANCE = 1e-7  # on the decrement; the quadratic model then gives the rise to about 1e-10


class Test(NamedTuple):
    """A test that some coordinates of theta have given values."""

    statistic: Array  # the rise in -2 log R; infinite, with status INFEASIBLE, outside the hull
    p_value: Array  # from chi-square, on as many degrees of freedom as there are values
    theta: Array  # the estimate under the hypothesis
    status: Array


class Interval(NamedTuple):
    """The values of each coordinate that its profile test accepts."""

    lower: Array  # infinite if the profile never reaches the cut; NaN after a failure
    upper: Array
    status: Array


class _Point(NamedTuple):
    """The minimiser at `distance` along a direction in the held coordinates."""

    distance: Array
    theta: Array
    rise: Array  # of -2 log R, above its minimum
    slope: Array  # d rise / d distance; NaN if the rows jump
    tangent: Array  # d theta / d distance
    local: Local
    status: Array


def critical_value(level: ArrayLike = 0.95, df: ArrayLike | None = None) -> Array:
    """The `level` quantile of chi-square(1) or, given `df`, of F(1, df)."""
    normal = 2 * erfinv(jnp.asarray(level, float)) ** 2
    if df is None:
        return normal
    # With t = sqrt(df) tan(angle), P(|T| < t) is the integral of cos^(df - 1). That is concave, so
    # Newton's method climbs to the quantile from the normal one.
    df = jnp.asarray(df, float)
    nodes, weights = np.polynomial.legendre.leggauss(24)
    whole = jnp.sqrt(jnp.pi) / 2 * jnp.exp(gammaln(df / 2) - gammaln((df + 1) / 2))

    def climb(_: Array, angle: Array) -> Array:
        part = angle / 2 * jnp.sum(weights * jnp.cos(angle * (nodes + 1) / 2) ** (df - 1))
        return angle + (level * whole - part) / jnp.cos(angle) ** (df - 1)

    return df * jnp.tan(jax.lax.fori_loop(0, 12, climb, jnp.arctan(jnp.sqrt(normal / df)))) ** 2


def test(
    rows: Rows,
    fit: Fit,
    data: Any,
    weight: ArrayLike | None = None,
    *,
    value: ArrayLike,
    index: ArrayLike | Sequence[int] | None = None,
    adjusted: bool = False,
) -> Test:
    """Test theta[index] = value. By default every coordinate is tested.

    `rows`, `data`, `weight` and `adjusted` are those that gave `fit`. To trace a profile, `vmap`
    over `value`.
    """
    require_float64()
    index = jnp.atleast_1d(_indices(index, len(fit.theta)))
    value = jnp.broadcast_to(jnp.asarray(value, float), index.shape)
    return _test(Equations(rows, data, weight, 1.0 if adjusted else None), fit, index, value)


def interval(
    rows: Rows,
    fit: Fit,
    data: Any,
    weight: ArrayLike | None = None,
    *,
    index: ArrayLike | Sequence[int] | None = None,
    level: ArrayLike = 0.95,
    cut: ArrayLike | None = None,
    adjusted: bool = False,
) -> Interval:
    """Profile intervals for theta[index], in the shape of `index`. By default, for all of theta.

    An interval holds the values whose profile statistic is at most `cut`, which by default is
    `critical_value(level)`. `rows`, `data`, `weight` and `adjusted` are those that gave `fit`.
    """
    require_float64()
    if isinstance(level, int | float) and not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    equations = Equations(rows, data, weight, 1.0 if adjusted else None)
    return _interval(equations, fit, _indices(index, len(fit.theta)), level, cut)


def _indices(index: Any, p: int) -> Any:
    if isinstance(index, jax.core.Tracer):
        return index
    index = np.arange(p) if index is None else np.asarray(index)
    if index.dtype.kind not in "iu" or index.ndim > 1 or np.any((index < -p) | (index >= p)):
        raise ValueError(f"index must hold positions in theta, which has length {p}, not {index}")
    return index


@jax.jit
def _test(equations: Equations, fit: Fit, index: Array, value: Array) -> Test:
    free = jnp.ones(len(fit.theta), bool).at[index].set(False)
    null = fit.theta.at[index].set(value)
    fixed, fixed_fit, direction = jax.lax.stop_gradient((equations, fit, null - fit.theta))
    origin, move = _path(fixed, fixed_fit, free, direction)

    def advance(state: tuple) -> tuple:
        last, length, count = state
        new = move(last, jnp.minimum(last.distance + length, 1.0))
        ok = succeeded(new.status)
        length = jnp.where(ok, 2 * length, jnp.minimum(length, 1 - last.distance) / 2)
        return choose(ok, new, last), length, count + 1

    steps = 1 if len(index) == len(fit.theta) else MAX_STEPS  # with nothing free, just look
    last, _, _ = jax.lax.while_loop(
        lambda state: (state[0].distance < 1) & (state[2] < steps),
        advance,
        (origin, jnp.ones(()), jnp.int32(0)),
    )
    status = first_failure(
        (~succeeded(fit.status), fit.status),
        (~jnp.all(jnp.isfinite(value)), Status.NON_FINITE),
        (last.distance < 1, Status.INFEASIBLE),
    )

    def residual(at: tuple[Array, Array], inputs: tuple) -> tuple[Array, Array]:
        given, null, free = inputs
        in_theta, in_multiplier = given.slopes(*at)
        return jnp.where(free, in_theta, at[0] - null), in_multiplier

    equations, null, least = mask_failed((equations, null, fit.statistic), succeeded(status))
    solution = jnp.where(free, last.theta, null), last.local.multiplier_at(last.theta)
    theta, multiplier = implicit(residual, solution, (equations, null, free))
    statistic = jnp.maximum(ratio(multiplier, equations(theta), status)[0] - least, 0.0)
    statistic = jnp.where(status == Status.INFEASIBLE, jnp.inf, statistic)
    return Test(statistic, chi_square_tail(statistic, len(index)), theta, status)


@jax.jit
def _interval(
    equations: Equations, fit: Fit, index: Array, level: Array, cut: Array | None
) -> Interval:
    cut = critical_value(level) if cut is None else jnp.asarray(cut, float)
    coordinates = jnp.repeat(index.ravel(), 2)
    sides = jnp.tile(jnp.array([-1.0, 1.0]), index.size)
    ends, status = jax.lax.map(
        lambda pair: _end(equations, fit, pair[0], pair[1], cut), (coordinates, sides)
    )
    ends, status = ends.reshape(*index.shape, 2), status.reshape(*index.shape, 2)
    return Interval(ends[..., 0], ends[..., 1], status.max(axis=-1))


def _end(equations: Equations, fit: Fit, j: Array, side: Array, cut: Array) -> tuple[Array, Array]:
    """One end of the interval for theta_j, with its derivative."""
    free = jnp.ones(len(fit.theta), bool).at[j].set(False)
    fixed, fixed_fit, fixed_cut = jax.lax.stop_gradient((equations, fit, cut))
    scale = fixed_fit.se[j]
    if fixed_fit.bracket is not None:  # where ties make the standard error zero
        scale = jnp.maximum(scale, 1e-4 * jnp.ptp(fixed_fit.bracket))
    exact = len(free) == 1 or fit.weights.size * fit.multiplier.size * len(free) <= HESSIAN_BUDGET
    origin, move = _path(fixed, fixed_fit, free, side * scale * ~free, exact)
    theta, multiplier, distance, status = _cross(origin, move, fixed_cut, fit.bracket is not None)
    status = jnp.where(succeeded(fit.status), status, fit.status)

    def residual(at: tuple[Array, Array], inputs: tuple) -> tuple[Array, Array]:
        given, height, free = inputs
        in_theta, in_multiplier = given.slopes(*at)
        return jnp.where(free, in_theta, 2 * dual(at[1], *given(at[0])) - height), in_multiplier

    bounded = jnp.isfinite(distance)
    if fit.bracket is None:
        inputs = mask_failed((equations, fit.statistic + cut, free), succeeded(status) & bounded)
        theta, _ = implicit(residual, (theta, multiplier), inputs)
    end = jnp.where(bounded, theta[j], side * jnp.inf)
    return jnp.where(succeeded(status), end, jnp.nan), status


def _cross(
    origin: _Point, move: Callable[[_Point, Array], _Point], cut: Array, jumps: bool
) -> tuple[Array, Array, Array, Array]:
    """Find where the rise reaches `cut`: Newton on its square root, kept inside a bracket.

    Distances are in standard errors, so the first trial is the Wald end.
    """

    def advance(state: tuple) -> tuple:
        last, trial, inside, outside, _, count = state
        new = move(last, trial)
        ok = succeeded(new.status)
        below = ok & (new.rise <= cut)
        inside = jnp.where(below, trial, inside)
        # With other coordinates free, a failed search may only have started badly.
        outside = jnp.where(~below & (ok | (len(origin.theta) == 1)), trial, outside)
        root = jnp.sqrt(new.rise)
        newton = trial + 2 * root * (jnp.sqrt(cut) - root) / new.slope
        usable = ok & (newton >= inside) & (newton <= jnp.minimum(outside, 8 * trial))
        fallback = jnp.where(jnp.isfinite(outside), (inside + outside) / 2, 4 * trial)
        following = jnp.where(usable, newton, jnp.where(ok, fallback, (inside + trial) / 2))
        tolerance = jnp.where(usable, 1e-5, 1e-7 if jumps else 1e-10)
        done = (jnp.abs(following - trial) < tolerance) | (inside > 1e12)
        keep = below if jumps else ok
        return choose(keep, new, last), following, inside, outside, done, count + 1

    first = (origin, jnp.sqrt(cut), jnp.zeros(()), jnp.asarray(jnp.inf, float))
    last, distance, inside, outside, done, _ = jax.lax.while_loop(
        lambda state: ~state[4] & (state[5] < MAX_STEPS) & jnp.isfinite(state[1]),
        advance,
        (*first, jnp.bool_(False), jnp.int32(0)),
    )
    if jumps:  # an end is often a value of the data, and must not fall just short of it
        distance = jnp.where(jnp.isfinite(outside), outside, distance)
    theta = last.theta + (distance - last.distance) * last.tangent
    distance = jnp.where(inside > 1e12, jnp.inf, distance)
    status = first_failure((~done, Status.STEP_LIMIT))
    return theta, last.local.multiplier_at(theta), distance, status


def _path(
    equations: Equations, fit: Fit, free: Array, direction: Array, exact: bool = True
) -> tuple[_Point, Callable[[_Point, Array], _Point]]:
    """The estimate as a point of the path, and the function that moves along the path."""
    unknown = jnp.asarray(jnp.nan, float)

    def move(last: _Point, distance: Array) -> _Point:
        start = last.theta + (distance - last.distance) * last.tangent
        if fit.bracket is not None:
            inner = maximise(*equations(start), last.local.multiplier, TOLERANCE)
            rise = inner.probe.decrement - 2 * inner.probe.value
            local = cold(start, inner.point)
            return _Point(distance, start, rise, unknown, direction, local, inner.status)
        found = minimise(equations, start, free, last.local, TOLERANCE if exact else 1e-10, exact)
        local = found.probe.extra
        rise = 2 * found.probe.value - found.probe.decrement - fit.statistic
        pull = free * (local.hessian @ direction)
        tangent = direction - solve_definite(restricted(local.hessian, free), pull)
        slope = 2 * local.gradient @ tangent
        return _Point(distance, found.point, rise, slope, tangent, local, found.status)

    tangent = direction
    if len(direction) > 1:  # the free coordinates start at their regression on the held ones
        tangent += free * (fit.cov @ solve_definite(restricted(fit.cov, ~free), direction))
    zero = jnp.zeros(())
    local = cold(fit.theta, fit.multiplier)
    if not exact:
        local = local._replace(hessian=solve_definite(fit.cov, local.hessian))
    return _Point(zero, fit.theta, zero, zero, tangent, local, jnp.int32(0)), move
