"""The equations that a fit solves, and the derivative that they imply.

A likelihood fit sets its score to zero. A pseudo-response fit sets to zero the working model's
score, less the slope of any penalty. Each is a residual in theta, which `differentiable` hands to
the shared implicit rule with the selected set held fixed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.families import Family
from jglmm.mixed.candidates import Scaling
from jglmm.mixed.data import MANY_ROWS, Data
from jglmm.mixed.likelihood import Point, eta_at_modes, evaluate
from jglmm.mixed.maximise import Model, gradient, unpack
from jglmm.mixed.moments import Conditions, Tilting
from jglmm.mixed.variance import dispersion_scoring, factor_scoring
from jglmm.mixed.working import Precision, precision, pseudo_response
from jglmm.numerics.implicit import implicit

PQL = 0  # in place of a number of nodes


class Problem(NamedTuple):
    """Everything but theta that the equations depend on."""

    model: Model
    modes: Array  # converged at the solution
    scaling: Scaling  # of the model's fixed columns
    conditions: Conditions | None

    def weighted(self, subject_weight: Array) -> "Problem":
        """The problem with its moment conditions replaced by the weights that they gave."""
        data = self.model.data._replace(subject_weight=subject_weight)
        return self._replace(model=self.model._replace(data=data), conditions=None)


def point_at(family: Family, nodes: int, theta: Array, problem: Problem) -> Point:
    model = problem.model
    return evaluate(model.data, family, unpack(family, model, theta), problem.modes, nodes)


def working_model(family: Family, theta: Array, problem: Problem) -> tuple[Precision, Array, Array]:
    """P, eta and the residual Y - X beta - Z b, at the modes."""
    data, parameters = problem.model.data, unpack(family, problem.model, theta)
    eta = eta_at_modes(data, family, parameters, problem.modes)
    working = pseudo_response(data, family, eta, parameters.dispersion)
    residual = working.response - (eta - data.offset)
    return precision(data, working.weight, parameters.factor), eta, residual


def tilting(family: Family, nodes: int, theta: Array, problem: Problem) -> Tilting:
    """The Lagrange solve for the problem's moment conditions, at theta."""
    assert problem.conditions is not None
    p, _, residual = working_model(family, theta, problem)
    score = (
        p.weight * residual if nodes == PQL else point_at(family, nodes, theta, problem).row_score
    )
    return problem.conditions.solve(problem.scaling, theta[: len(problem.model.fixed)], p, score)


def reweighted(family: Family, nodes: int, theta: Array, problem: Problem) -> Problem:
    if problem.conditions is None:
        return problem
    return problem.weighted(tilting(family, nodes, theta, problem).subject_weight)


def residual(family: Family, nodes: int, theta: Array, problem: Problem) -> Array:
    """The score of the marginal likelihood or, for PQL, of the working model that theta gives."""
    problem = reweighted(family, nodes, theta, problem)
    model, data = problem.model, problem.model.data
    if nodes != PQL:
        return gradient(family, model, theta, point_at(family, nodes, theta, problem))
    p, eta, left = working_model(family, theta, problem)
    parts = [
        (data.to_rows(data.subject_weight) * p.weight * left) @ data.x,
        factor_scoring(p, p.totals(left))[0],
        dispersion_scoring(p, family, eta, unpack(family, model, theta).dispersion, left)[0][None],
    ]
    return jnp.where(model.free, jnp.concatenate(parts), 0.0)


def jacobian(function: Callable[[Array], Array], at: Array, free: Array, data: Data) -> Array:
    """The Jacobian's columns for the `free` inputs, one at a time so that memory stays small.

    The columns share some hundred numbers a row, which many rows compute again instead of keeping.
    """
    many = len(data.y) > MANY_ROWS
    value, linear = jax.linearize(jax.checkpoint(function) if many else function, at)

    def column(j: Array) -> Array:
        direction = jnp.asarray(jnp.arange(len(at)) == j, float)
        return lax.cond(free[j], lambda: linear(direction), lambda: jnp.zeros_like(value))

    return lax.map(column, jnp.arange(len(at))).T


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
    equations: Callable[..., Array], theta: Array, problem: Problem, *inputs: Any
) -> Array:
    """Return `theta`, with the derivative that `equations(theta, problem, *inputs) = 0` implies."""

    def solve(theta: Array, inputs: tuple[Any, ...], vector: Array) -> Array:
        model = inputs[0].model
        slopes = jacobian(lambda at: equations(at, *inputs), theta, model.free, model.data)
        return -invert_on(-slopes, model.free) @ vector

    return implicit(lambda at, inputs: equations(at, *inputs), theta, (problem, *inputs), solve)
