"""Standard errors and empirical likelihood intervals for a fitted model, in standardised columns.

Both rest on each subject's influence on theta: its score times the inverse Hessian, plus its
influence on the response model times the effect of that model on theta.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm import el
from jglmm.families import Family
from jglmm.mixed.equations import (
    PQL,
    Problem,
    invert_on,
    jacobian,
    point_at,
    residual,
    working_model,
)
from jglmm.mixed.likelihood import find_modes, reach
from jglmm.mixed.maximise import subject_gradients, unpack
from jglmm.numerics.implicit import implicit
from jglmm.numerics.small import solve_on


class Linearised(NamedTuple):
    inverse: Array  # (d, d) of minus the Hessian
    scores: Array  # (n, d)
    correction: Array  # (n, d) to the scores, for the estimated response model


def linearise(family: Family, nodes: int, theta: Array, problem: Problem) -> Linearised:
    """For a problem without moment conditions. PQL holds D and the dispersion fixed."""
    model, data, size = problem.model, problem.model.data, len(theta)
    nuisance = jnp.zeros(0) if data.extra is None else data.extra.coefficients

    def equations(at: Array) -> Array:
        extra = data.extra and data.extra._replace(coefficients=at[size:])
        moved = problem._replace(model=model._replace(data=data._replace(extra=extra)))
        return residual(family, nodes, at[:size], moved)

    wanted = jnp.append(model.free & (nodes != PQL), jnp.ones(len(nuisance), bool))
    slopes = jacobian(equations, jnp.append(theta, nuisance), wanted, data)
    if nodes == PQL:
        p, _, left = working_model(family, theta, problem)
        rest = (0, size - len(model.fixed))
        inverse = jnp.pad(invert_on(p.gram(), model.fixed), rest)
        scores = jnp.pad(data.by_subject((p.weight * left)[:, None] * data.x), ((0, 0), rest))
    else:
        inverse = invert_on(-(slopes[:, :size] + slopes[:, :size].T) / 2, model.free)
        scores = subject_gradients(family, model, theta, point_at(family, nodes, theta, problem))
    if data.extra is None:
        return Linearised(inverse, scores, jnp.zeros_like(scores))
    return Linearised(inverse, scores, data.extra.influence @ slopes[:, size:].T)


def covariances(
    linear: Linearised, omega: Array, k: int, moment_rows: Array | None
) -> tuple[Array, Array]:
    """The covariance of beta under the model, and the sandwich.

    Extra moments remove the part of the influence that they predict; both are then the sandwich.
    """

    def square(left: Array, right: Array) -> Array:
        return (omega[:, None] * left).T @ right

    own, carried = linear.scores @ linear.inverse[:, :k], linear.correction @ linear.inverse[:, :k]
    influence = own + carried
    if moment_rows is not None:
        every = jnp.ones(moment_rows.shape[1], bool)
        predicted = solve_on(
            square(moment_rows, moment_rows), every, square(moment_rows, influence)
        )
        influence -= moment_rows @ predicted
    robust = square(influence, influence)
    if moment_rows is not None:
        return robust, robust
    return linear.inverse[:k, :k] + (robust - square(own, own)), robust


class _Profile(NamedTuple):
    theta: Array
    problem: Problem
    direction: Array  # in theta: one standard error of the contrast, the rest following it
    correction: Array  # (n,)
    moment_rows: Array  # (n, r); r may be 0
    omega: Array
    cut: Array


def _excess(family: Family, nodes: int, distance: Array, s: _Profile) -> Array:
    """-2 log R for the efficient score at `distance` standard errors, less the cut."""
    theta, model = s.theta + distance * s.direction, s.problem.model
    frozen = lax.stop_gradient((unpack(family, model, theta), s.problem.modes, model))
    modes = find_modes(
        frozen[2].data, family, *frozen[:2], reach(frozen[2].data, frozen[2].unit), 1e-6
    )
    point = point_at(family, nodes, theta, s.problem._replace(modes=modes))
    row = subject_gradients(family, model, theta, point) @ s.direction + s.correction
    return el.solve(jnp.column_stack([row, s.moment_rows]), s.omega).statistic - s.cut


def el_intervals(
    family: Family,
    nodes: int,
    theta: Array,
    problem: Problem,
    linear: Linearised,
    contrasts: Array,
    omega: Array,
    moment_rows: Array | None,
    level: ArrayLike,
) -> Array:
    """Empirical likelihood intervals for `contrasts @ beta`, (len(contrasts), 2).

    The rows are the subjects' efficient scores for one contrast, with the other parameters moving
    to first order, and any extra moments. The cut is that of F(1, n - 1).
    """
    k, base = contrasts.shape[1], jnp.zeros(())
    if moment_rows is None:
        moment_rows = jnp.zeros((len(omega), 0))
    else:
        base = el.solve(moment_rows, omega).statistic
    cut = el.critical_value(level, omega.sum() - 1)

    def end(job: tuple[Array, Array]) -> Array:
        contrast, side = job
        direction = linear.inverse[:, :k] @ contrast
        variance = contrast @ direction[:k]
        se = jnp.sqrt(jnp.where(variance > 0, variance, 1.0))
        direction *= side / se
        inputs = _Profile(
            theta, problem, direction, linear.correction @ direction, moment_rows, omega, base + cut
        )
        frozen, target = lax.stop_gradient((inputs, cut))

        def narrow(state: tuple[Array, ...]) -> tuple[Array, ...]:
            # The root of the statistic is nearly linear in the distance; bisect if that misleads.
            distance, inside, outside, _, count = state
            excess = _excess(family, nodes, distance, frozen)
            inside = jnp.where(excess < 0, distance, inside)
            outside = jnp.where(excess < 0, outside, distance)
            guess = distance * jnp.sqrt(target / (excess + target))
            trusted = (
                (guess >= inside)
                & (guess <= outside)
                & ((count < 12) | (excess < 0) & (outside > 50))
            )
            return (
                jnp.where(trusted, guess, (inside + outside) / 2),
                inside,
                outside,
                excess,
                count + 1,
            )

        distance, *_, excess, _ = lax.while_loop(
            lambda state: ~(jnp.abs(state[3]) < 1e-7) & (state[4] < 60) & (variance > 0),
            narrow,
            (jnp.sqrt(target), *jnp.array([0.0, 100.0, jnp.inf, 0.0])),
        )
        distance = implicit(partial(_excess, family, nodes), distance, inputs)
        distance = jnp.where(jnp.abs(excess) < 1e-3, distance, jnp.inf)
        return jnp.where(variance > 0, contrast @ theta[:k] + side * se * distance, 0.0)

    sides = jnp.tile(jnp.array([-1.0, 1.0]), len(contrasts))
    return lax.map(end, (jnp.repeat(contrasts, 2, 0), sides)).reshape(-1, 2)
