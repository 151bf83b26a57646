"""Maximum empirical likelihood: the theta at which the moment rows are likeliest to average 0."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaincc
from jax.typing import ArrayLike

from jglmm.el.lagrange import flaws, ratio
from jglmm.el.newton import (
    Descent,
    Probe,
    cholesky,
    descend,
    gram_by_weight,
    is_singular,
    solve_definite,
    value_and_jacobian,
)
from jglmm.el.saddle import Equations, Rows, cold, minimise
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.status import Status, first_failure, succeeded


class Fit(NamedTuple):
    """The estimate of p parameters from q >= p moments."""

    theta: Array  # (p,)
    cov: Array  # (p, p) its large-sample covariance
    statistic: Array  # -2 log R at theta: tests the moments, on q - p degrees of freedom
    p_value: Array  # of that test; 1 if q = p
    multiplier: Array  # (q,)
    weights: Array  # (n,)
    status: Array
    bracket: Array | None = None  # as given to `fit`; marks rows that jump in theta

    @property
    def se(self) -> Array:
        return jnp.sqrt(jnp.diagonal(self.cov, axis1=-2, axis2=-1))


def fit(
    rows: Rows,
    start: ArrayLike,
    data: Any,
    weight: ArrayLike | None = None,
    *,
    bracket: ArrayLike | None = None,
    adjusted: bool = False,
) -> Fit:
    """Maximise R(theta) for the estimating function `rows(theta, data)`, of shape (n, q).

    Args:
        rows: a static argument, so define it once. It must take every traced value through `data`.
        start: (p,) where the search begins. It need not be inside the convex hull.
        data: any pytree.
        weight: (n,) frequencies; 0 marks padding.
        bracket: (low, high) around the root, for one moment that jumps in one parameter, such as
            a quantile's. The root is then found by bisection, and has derivative zero.
        adjusted: maximise the adjusted ratio.

    The status is COLLINEAR for dependent moments, NOT_IDENTIFIED if the moments do not move with
    some direction of theta, SEPARATION if the root is at infinity, and INFEASIBLE if no theta was
    found inside the hull.
    """
    require_float64()
    start = jnp.asarray(start, float)
    if start.ndim != 1:
        raise ValueError(f"start must be a vector, not of shape {start.shape}")
    bracket = None if bracket is None else jnp.asarray(bracket, float)
    return _fit(rows, start, data, weight, bracket, adjusted)


@partial(jax.jit, static_argnums=(0, 5))
def _fit(
    rows: Rows, start: Array, data: Any, weight: Array | None, bracket: Array | None, adjusted: bool
) -> Fit:
    equations = Equations(rows, data, weight, 1.0 if adjusted else None)
    (q, n), p = jax.eval_shape(Equations(rows, data, weight), start)[0].shape, len(start)
    if q < p:
        raise ValueError(f"{q} moments cannot identify {p} parameters")
    if bracket is not None:
        if q != 1:
            raise ValueError("a bracket needs one parameter and one moment")
        return _fit_by_bisection(Equations(rows, data, weight), bracket)

    fixed, start = jax.lax.stop_gradient((equations, start))
    found = _match_moments(fixed, start, n * q, exact=q == p)
    multiplier = jnp.zeros(q)
    if q > p:
        found = _search(fixed, found.point, multiplier)
        multiplier = found.probe.extra.multiplier_at(found.point)
    second_moment, information = _information(fixed, found.point, multiplier, n * q)
    flaw = flaws(second_moment, fixed(found.point)[1])
    status = first_failure(
        (found.status == Status.SEPARATION, Status.SEPARATION),
        (~succeeded(flaw), flaw),
        (is_singular(information), Status.NOT_IDENTIFIED),
        (True, found.status),
    )

    equations = mask_failed(equations, succeeded(status))
    if q > p:
        theta, multiplier = implicit(
            lambda at, given: given.slopes(*at), (found.point, multiplier), equations
        )
    else:
        theta = implicit(lambda at, given: given.total(at), found.point, equations)
    statistic, weights = ratio(multiplier, equations(theta), status)
    cov = solve_definite(_information(equations, theta, multiplier, n * q)[1], jnp.eye(p))
    p_value = chi_square_tail(statistic, q - p)
    return Fit(theta, cov, statistic, p_value, multiplier, weights[:n], status)


def chi_square_tail(statistic: Array, df: int) -> Array:
    """P(chi-square on `df` > statistic)."""
    if df == 0:
        return 1 + 0 * statistic
    if df == 1:
        return jax.lax.erfc(jnp.sqrt(statistic / 2))
    return gammaincc(df / 2, statistic / 2)


def _information(
    equations: Equations, theta: Array, multiplier: Array, elements: int
) -> tuple[Array, Array]:
    """S = sum n p_i g_i g_i' and D'S^-1 D, with D = sum n p_i dg_i/dtheta'."""
    columns, weight = equations(theta)
    if len(multiplier) > len(theta):
        weight = weight / (1 + multiplier @ columns)
    _, slope = value_and_jacobian(lambda at: equations(at)[0] @ weight, theta, elements)
    second_moment = gram_by_weight(columns)(weight)
    return second_moment, slope.T @ solve_definite(second_moment, slope)


def _match_moments(equations: Equations, start: Array, elements: int, exact: bool) -> Descent:
    """Iterated GMM, by Gauss-Newton. If q = p, that is the root of the rows' sum.

    Each round weighs the moments by their covariance at its start. If a third round still moves a
    root, the sum is only vanishing along with its spread: the root is at infinity.
    """

    def one_round(state: tuple[Array, Descent]) -> tuple[Array, Descent]:
        count, last = state
        columns, weight = equations(last.point)
        second_moment = gram_by_weight(columns)(weight)
        scale = jnp.diag(second_moment)
        # The ridge keeps a poor start usable. Dependent moments are reported afterwards.
        factor = cholesky(second_moment + jnp.diag(jnp.where(scale > 0, 1e-10 * scale, 1.0)))
        whiten = jax.scipy.linalg.solve_triangular(factor, jnp.eye(len(scale)), lower=True)

        def probe(theta: Array, _: None) -> Probe:
            total, slope = value_and_jacobian(equations.total, theta, elements)
            total, slope = whiten @ total, whiten @ slope
            gradient = total @ slope
            step = -solve_definite(slope.T @ slope, gradient)
            return Probe(total @ total / 2, step, -gradient @ step)

        return count + 1, descend(probe, last.point)

    def unfinished(state: tuple[Array, Descent]) -> Array:
        count, last = state
        return (count < 2) | ((count == 2) & exact & succeeded(last.status) & (last.iterations > 2))

    zero = jnp.zeros(())
    first = Descent(start, Probe(zero, start, zero), jnp.int32(0), jnp.int32(0))
    count, found = jax.lax.while_loop(unfinished, one_round, (jnp.int32(0), first))
    runaway = (count == 3) & (found.iterations > 2)
    return found._replace(status=first_failure((runaway, Status.SEPARATION), (True, found.status)))


def _search(equations: Equations, start: Array, multiplier: Array) -> Descent:
    """Minimise -log R. From outside the hull, follow an adjusted ratio first, which is finite.

    Odd attempts do that, each with a tenth of the last adjustment, until an even one succeeds.
    """
    asked = 0.0 if equations.adjustment is None else equations.adjustment

    def attempt(state: tuple[Array, Descent]) -> tuple[Array, Descent]:
        count, last = state
        now = replace(equations, adjustment=jnp.where(count % 2 == 1, 0.1 ** (count // 2), asked))
        free = jnp.ones(len(start), bool)
        return count + 1, minimise(now, last.point, free, cold(last.point, multiplier), 1e-12)

    def unfinished(state: tuple[Array, Descent]) -> Array:
        count, last = state
        return (count % 2 == 0) | ((last.status == Status.INFEASIBLE) & (count < 9))

    zero = jnp.zeros(())
    probe = Probe(zero, start, zero, cold(start, multiplier))
    first = Descent(start, probe, jnp.int32(0), jnp.int32(0))
    return jax.lax.while_loop(unfinished, attempt, (jnp.int32(0), first))[1]


def _fit_by_bisection(equations: Equations, bracket: Array) -> Fit:
    """The root of a sum that jumps, and Woodruff's standard error, which needs no slope."""
    equations, bracket = jax.lax.stop_gradient((equations, bracket))
    ends = jax.vmap(equations.total)(bracket[:, None])[:, 0]
    sign = jnp.sign(ends[1] - ends[0])

    def reaching(level: ArrayLike, steps: int) -> Array:
        return bisect(lambda at: sign * equations.total(at[None])[0] >= level, bracket, steps)

    theta = reaching(-1e-13 * jnp.abs(ends).sum(), 60)[None]  # zero, up to rounding
    columns, weight = equations(theta)
    spread = jnp.sqrt(gram_by_weight(columns)(weight))[0, 0]
    low, high = jax.lax.map(lambda side: reaching(side * 2 * spread, 30), jnp.array([-1.0, 1.0]))
    status = first_failure(
        (~jnp.isfinite(spread + ends.sum()) | (weight.min() < 0), Status.NON_FINITE),
        ((ends[0] * ends[1] > 0) | (sign == 0), Status.INFEASIBLE),
    )
    cov = jnp.square((high - low) / 4).reshape(1, 1)
    statistic, weights = ratio(jnp.zeros(1), (columns, weight), status)
    p_value = chi_square_tail(statistic, 0)
    return Fit(theta, cov, statistic, p_value, jnp.zeros(1), weights, status, bracket)


def bisect(reached: Callable[[Array], Array], bracket: Array, steps: int) -> Array:
    """The first point of `bracket` at which `reached` turns true."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        past = reached(middle)
        return jnp.where(past, ends[0], middle), jnp.where(past, middle, ends[1])

    return jax.lax.fori_loop(0, steps, halve, (bracket[0], bracket[1]))[1]
