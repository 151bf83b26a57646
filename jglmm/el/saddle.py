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

from jglmm.el.lagrange import adjust, checked, dual, maximise
from jglmm.el.newton import (
    Descent,
    Probe,
    descend,
    solve_definite,
    solve_factored,
    value_and_jacobian,
)
from jglmm.numerics.status import succeeded

Rows = Callable[[Array, Any], Array]  # (theta (p,), data) -> (n, q)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """An estimating function with its data. Calling it gives `checked` rows at theta."""

    rows: Rows = field(metadata={"static": True})
    data: Any
    weight: Array | None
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
    equations: Equations, start: Array, free: Array, near: Local, tolerance: float
) -> Descent:
    """Search over the `free` coordinates. The probe's `extra` is a `Local`."""

    def probe(theta: Array, near: Local) -> Probe:
        columns, weight = equations(theta)
        inner = maximise(columns, weight, near.multiplier_at(theta), tolerance)
        slopes, second = value_and_jacobian(
            lambda at: jnp.concatenate(equations.slopes(at, inner.point)), theta, columns.size
        )
        gradient, own, mixed = slopes[: len(theta)], second[: len(theta)], second[len(theta) :]
        drift = solve_factored(inner.probe.extra, mixed)
        convex = mixed.T @ drift  # what is left of the Hessian as lambda goes to zero
        exact = jnp.all(jnp.isfinite(solve_definite(restricted(own + convex, free), gradient)))
        hessian = jnp.where(exact, own + convex, convex)
        step = -solve_definite(restricted(hessian, free), free * gradient)
        value = inner.probe.decrement / 2 - inner.probe.value
        local = Local(theta, inner.point, drift, gradient, hessian, inner.status)
        return Probe(
            jnp.where(succeeded(inner.status), value, jnp.inf), step, -gradient @ step, local
        )

    found = descend(probe, start, near, tolerance)
    inner_status = found.probe.extra.status
    return found._replace(status=jnp.where(succeeded(inner_status), found.status, inner_status))
