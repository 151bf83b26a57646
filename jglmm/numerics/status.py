"""Numerical outcomes. The array layer returns them as integers and never raises for them."""

from enum import IntEnum

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Status(IntEnum):
    """How a solver ended. `Status(int(result.status))` gives the name."""

    CONVERGED = 0
    CYCLE = 1  # the support flipped back and forth; converged on the best one of the cycle
    STEP_LIMIT = 2
    NON_FINITE = 3
    CAPACITY = 4  # the selected set outgrew the static capacity
    SEPARATION = 5  # a coefficient is infinite at the optimum
    COLLINEAR = 6  # columns or moments are linearly dependent
    INFEASIBLE = 7  # zero is outside the convex hull of the moment rows
    INFINITE_NORMALISER = 8  # the tilted law does not exist
    WEAK_INSTRUMENT = 9
    NOT_IDENTIFIED = 10


def succeeded(status: ArrayLike) -> Array:
    """Whether the result solves its equations."""
    return jnp.asarray(status) <= Status.CYCLE


def first_failure(*checks: tuple[ArrayLike, ArrayLike]) -> Array:
    """Return the status of the first `(failed, status)` pair that holds, else CONVERGED."""
    result = jnp.int32(Status.CONVERGED)
    for failed, status in reversed(checks):
        result = jnp.where(failed, jnp.asarray(status, jnp.int32), result)
    return result
