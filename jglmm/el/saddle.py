"""Minimise -log R(theta) = max over lambda of F(theta, lambda), in some coordinates of theta.

No loop is differentiated. At the best lambda the gradient is F_theta, and the Hessian is
F_theta,theta - F_theta,lambda F_lambda,lambda^-1 F_lambda,theta.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jglmm.el.lagrange import adjust, checked, dual, maximise
from jglmm.el.newton import (
    Descent,
    Probe,
    descend,
    solve_definite,
    solve_factored,
    value_and_jacobian,
)
from jglmm.numerics.small import choose
from jglmm.numerics.status import succeeded

Rows = Callable[[Array, Any], Array]  # (theta (p,), data) -> (n, q)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """An estimating function with its data. Calling it gives `checked` rows at theta."""

    rows: Rows = field(metadata={"static": True})
    data: Any
    weight: ArrayLike | None
    adjustment: Array | float | None = None  # the scale of the row that `adjust` adds, if any

    def __call__(self, theta: Array) -> tuple[Array, Array]:
        columns, weight = checked(self.rows(theta, self.data), self.weight)
        return (
            (columns, weight)
            if self.adjustment is None
            else adjust(columns, weight, self.adjustment)
        )

    def total(self, theta: Array) -> Array:
        columns, weight = self(theta)
        return columns @ weight

    def slopes(self, theta: Array, multiplier: Array) -> tuple[Array, Array]:
        """F_theta and F_lambda."""
        return jax.grad(lambda at, by: dual(by, *self(at)), (0, 1))(theta, multiplier)


class Local(NamedTuple):
    """The multiplier and -log R to first and second order around `theta`."""

    theta: Array
    multiplier: Array
    drift: Array  # (q, p) d multiplier / d theta
    gradient: Array
    hessian: Array
    status: Array  # of the multiplier's search

    def multiplier_at(self, theta: Array) -> Array:
        return self.multiplier + self.drift @ (theta - self.theta)


def cold(theta: Array, multiplier: Array) -> Local:
    """A start for `minimise` that knows no derivatives."""
    p, q = len(theta), len(multiplier)
    return Local(theta, multiplier, jnp.zeros((q, p)), jnp.zeros(p), jnp.eye(p), jnp.int32(0))


def restricted(matrix: Array, free: Array) -> Array:
    """`matrix` among the free coordinates, and the identity elsewhere."""
    return jnp.where(jnp.outer(free, free), matrix, jnp.eye(len(free)))


def minimise(
    equations: Equations,
    start: Array,
    free: Array,
    near: Local,
    tolerance: float,
    exact: bool = True,
) -> Descent:
    """Search over the `free` coordinates. The probe's `extra` is a `Local`.

    Unless `exact`, the second derivatives of `near` are updated from gradients, not computed.
    """

    def probe(theta: Array, near: Local) -> Probe:
        columns, weight = equations(theta)
        inner = maximise(columns, weight, near.multiplier_at(theta), tolerance)
        if exact:
            derivatives = _computed(equations, theta, inner, free, columns.size)
        else:
            derivatives = _updated(equations, theta, inner, near)
        local = Local(theta, inner.point, *derivatives, inner.status)
        step = -solve_definite(restricted(local.hessian, free), free * local.gradient)
        value = jnp.where(succeeded(inner.status), -inner.probe.value, jnp.inf)
        return Probe(value + inner.probe.decrement / 2, step, -local.gradient @ step, local)

    found = descend(probe, start, near, tolerance)
    inner_status = found.probe.extra.status
    return found._replace(status=jnp.where(succeeded(inner_status), found.status, inner_status))


def _computed(
    equations: Equations, theta: Array, inner: Descent, free: Array, elements: int
) -> tuple[Array, Array, Array]:
    """The drift, gradient and Hessian, at the cost of p passes over the rows."""
    slopes, second = value_and_jacobian(
        lambda at: jnp.concatenate(equations.slopes(at, inner.point)), theta, elements
    )
    gradient, own, mixed = slopes[: len(theta)], second[: len(theta)], second[len(theta) :]
    drift = solve_factored(inner.probe.extra, mixed)
    convex = mixed.T @ drift  # what is left of the Hessian as lambda goes to zero
    definite = jnp.all(jnp.isfinite(solve_definite(restricted(own + convex, free), gradient)))
    return drift, gradient, jnp.where(definite, own + convex, convex)


def _updated(
    equations: Equations, theta: Array, inner: Descent, near: Local
) -> tuple[Array, Array, Array]:
    """The same in one pass, by the secant rules of Broyden and of BFGS."""
    gradient = equations.slopes(theta, inner.point)[0]
    move, change = theta - near.theta, gradient - near.gradient
    expected = near.hessian @ move
    length, curvature = move @ expected, move @ change
    drift = near.drift + jnp.outer(inner.point - near.multiplier_at(theta), expected) / length
    hessian = near.hessian + jnp.outer(change, change) / curvature
    hessian -= jnp.outer(expected, expected) / length
    informative = (length > 1e-12) & (curvature > 1e-3 * length)
    drift, hessian = choose(informative, (drift, hessian), (near.drift, near.hessian))
    return drift, gradient, hessian
