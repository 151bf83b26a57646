"""Maximum likelihood for one model: scoring steps while far from the optimum, then BFGS."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed.data import Data
from jglmm.mixed.likelihood import Parameters, Point, evaluate, find_modes, reach
from jglmm.mixed.loop import Estimate
from jglmm.mixed.variance import (
    dispersion_scoring,
    factor_of,
    factor_scoring,
    from_lower,
    lower,
    small_variance,
)
from jglmm.mixed.working import precision, pseudo_response
from jglmm.numerics.small import choose, matmul, matvec, solve_on

_FAR = 10.0  # above this Newton decrement the working model's information is formed anew
_MODE_TOLERANCE = 0.1  # loose, since the error it leaves shrinks faster than the steps in theta


class Model(NamedTuple):
    """One model, in standardised columns. Columns of zeros are empty slots."""

    data: Data
    fixed: Array  # (K,) which columns of x are in use
    pattern: Array  # (A, A) which entries of D may be non-zero
    estimate_dispersion: Array
    unit: Array

    @property
    def free(self) -> Array:
        """Which entries of the parameter vector are estimated."""
        return jnp.concatenate([self.fixed, lower(self.pattern), self.estimate_dispersion[None]])


def pack(family: Family, parameters: Parameters) -> Array:
    """One free vector: beta, L, and the log of a scale or the root of an extra variance."""
    unconstrain = jnp.sqrt if family.dispersion == "extra" else jnp.log
    last = unconstrain(parameters.dispersion)[None]
    return jnp.concatenate([parameters.beta, lower(parameters.factor), last])


def unpack(family: Family, model: Model, theta: Array) -> Parameters:
    k = len(model.fixed)
    dispersion = theta[-1] ** 2 if family.dispersion == "extra" else jnp.exp(theta[-1])
    return Parameters(theta[:k], from_lower(theta[k:-1], len(model.pattern)), dispersion)


def modes_of(factor: Array, effects: Array) -> Array:
    """The shortest v_i with L v_i = b_i."""
    covariance = matmul(factor, factor.T)
    return matvec(solve_on(covariance, jnp.diag(covariance) > 0, factor, 1e-8).T, effects)


def warm_start(family: Family, model: Model, start: Estimate) -> tuple[Array, Array]:
    """theta and the modes near an earlier estimate, whose factor may be any with LL' = D.

    Variances are moved off zero, where the score in theta vanishes whatever the data.
    """
    data, dispersion = model.data, start.dispersion
    weight = data.weight * family.weight(data.response, start.eta, dispersion)
    margin = small_variance(weight, data.subject_weight) / model.unit**2
    factor = factor_of(matmul(start.factor, start.factor.T), model.pattern, margin)
    if family.dispersion == "extra":
        least = 0.01 / (1 + weight.sum() / data.weight.sum())
        dispersion = jnp.maximum(dispersion, jnp.where(model.estimate_dispersion, least, 0.0))
    theta = pack(family, Parameters(start.beta, factor, dispersion))
    return theta, modes_of(factor, start.effects)


def dispersion_slope(family: Family, theta: Array) -> Array:
    """d dispersion / d theta[-1]."""
    return 2 * theta[-1] if family.dispersion == "extra" else jnp.exp(theta[-1])


def gradient(family: Family, model: Model, theta: Array, point: Point) -> Array:
    """The score in theta: the residual of the equations that the estimate solves."""
    data = model.data
    by_row = data.to_rows(data.subject_weight)
    parts = [
        (by_row * point.row_score) @ data.x,
        lower(jnp.tensordot(data.subject_weight, point.factor_score, 1)),
        (by_row @ point.dispersion_score * dispersion_slope(family, theta))[None],
    ]
    return jnp.where(model.free, jnp.concatenate(parts), 0.0)


def subject_gradients(family: Family, model: Model, theta: Array, point: Point) -> Array:
    """Each subject's score in theta, before its weight."""
    data = model.data
    parts = [
        data.by_subject(point.row_score[:, None] * data.x),
        lower(point.factor_score),
        (data.by_subject(point.dispersion_score) * dispersion_slope(family, theta))[:, None],
    ]
    return jnp.where(model.free, jnp.concatenate(parts, 1), 0.0)


def working_information(family: Family, model: Model, theta: Array, point: Point) -> Array:
    """The information in theta if the working model at this point were exact."""
    data, parameters = model.data, unpack(family, model, theta)
    working = pseudo_response(data, family, point.eta, parameters.dispersion)
    p = precision(data, working.weight, parameters.factor)
    residual = working.response - (point.eta - data.offset)
    last = jnp.ones(())
    if family.dispersion is not None:
        _, information = dispersion_scoring(p, family, point.eta, parameters.dispersion, residual)
        score = jnp.abs(data.to_rows(data.subject_weight) @ point.dispersion_score)
        bend = 2.0 if family.dispersion == "extra" else parameters.dispersion / 2
        last = information * dispersion_slope(family, theta) ** 2 + bend * score
    return block_diag(p.gram(), factor_scoring(p, p.totals(residual))[1], last)


class Maximum(NamedTuple):
    theta: Array
    point: Point
    gradient: Array
    information: Array  # an approximation to minus the Hessian
    step: Array  # the next one to try
    decrement: Array  # twice the gain that a Newton step predicts
    iterations: Array


@jax.jit(static_argnames=("family", "nodes"))
def maximise(
    family: Family,
    model: Model,
    theta: Array,
    modes: Array,
    tolerance: ArrayLike,
    goal: ArrayLike,
    nodes: int,
) -> Maximum:
    """Climb from `theta` until the Newton decrement is below `tolerance`.

    It gives up early once a log-likelihood of `goal` is clearly out of reach.
    """
    data, free, k = model.data, model.free, len(model.fixed)
    reaches = reach(data, model.unit)

    def accept(s: Maximum, theta: Array, point: Point) -> Maximum:
        slope = gradient(family, model, theta, point)
        information = lax.cond(
            s.decrement > _FAR,
            lambda: working_information(family, model, theta, point),
            lambda: _bfgs(s.information, s.step, s.gradient - slope),
        )
        step = solve_on(information, free, slope)
        moves_eta = jnp.sqrt(jnp.average((data.x @ step[:k]) ** 2, weights=data.weight))
        length = jnp.maximum(moves_eta / (2 * model.unit), jnp.max(jnp.abs(step[k:])))
        shortened = step / jnp.maximum(length, 1.0)
        return Maximum(theta, point, slope, information, shortened, slope @ step, s.iterations)

    def climb(s: Maximum) -> Maximum:
        theta = s.theta + s.step
        parameters = unpack(family, model, theta)
        modes = find_modes(data, family, parameters, s.point.modes, reaches, _MODE_TOLERANCE)
        point = evaluate(data, family, parameters, modes, nodes)
        slack = 1e-9 + 0.01 * jnp.minimum(s.decrement, 1.0) + 1e-13 * jnp.abs(point.loglik)
        gained = jnp.isfinite(point.loglik) & (point.loglik > s.point.loglik - slack)
        s = choose(gained, accept(s, theta, point), s._replace(step=0.3 * s.step))
        return s._replace(iterations=s.iterations + 1)

    def unfinished(s: Maximum) -> Array:
        in_reach = s.point.loglik + 2 * s.decrement + 0.3 > goal
        moving = jnp.max(jnp.abs(s.step)) > 1e-13
        going = (s.decrement > tolerance) & in_reach & moving & (s.iterations < 300)
        return going | (s.iterations == 0)

    shapes = evaluate.eval_shape(data, family, unpack(family, model, theta), modes, nodes)
    nowhere = jax.tree.map(lambda shape: jnp.zeros(shape.shape), shapes)
    nowhere = nowhere._replace(loglik=jnp.full((), -jnp.inf), modes=modes)
    zero, unknown = jnp.zeros_like(theta), jnp.full((), jnp.inf)
    first = Maximum(theta, nowhere, zero, jnp.eye(len(theta)), zero, unknown, jnp.int32(0))
    return lax.while_loop(unfinished, climb, first)


def _bfgs(information: Array, step: Array, fall: Array) -> Array:
    """The BFGS update for a `fall` in the gradient, with Powell's damping to stay definite."""
    expected = information @ step
    assumed, seen = step @ expected, step @ fall
    share = jnp.where(seen < 0.2 * assumed, 0.8 * assumed / (assumed - seen), 1.0)
    fall = share * fall + (1 - share) * expected
    return (
        information
        + jnp.outer(fall, fall) / (step @ fall)
        - jnp.outer(expected, expected) / assumed
    )
