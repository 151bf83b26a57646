"""Newton's method with step halving: the one loop behind every solve in `el` and `missing`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from jglmm.numerics.small import choose
from jglmm.numerics.status import Status, first_failure

TOLERANCE = 1e-11  # on the decrement; the step that follows squares the error
TRUSTED = 1e-4  # below this decrement a step is taken unchecked, since rounding hides its gain
MAX_STEPS = 100
NARROW = 6  # up to this many columns, a general matrix product is not worth calling
ELEMENTS = 1 << 22  # the most numbers that one batch of a map may hold


class Probe(NamedTuple):
    """What is known at a point."""

    value: Array  # to be minimised; a point where it is not finite is stepped back from
    step: Array
    decrement: Array  # -gradient'step; NaN ends the search
    extra: Any = None  # handed to the next probe, as a warm start


class Descent(NamedTuple):
    """Where a search ended. `probe` was taken one (tiny) step before `point`."""

    point: Array
    probe: Probe
    status: Array
    iterations: Array


def descend(
    probe: Callable[[Array, Any], Probe],
    start: Array,
    extra: Any = None,
    tolerance: float = TOLERANCE,
) -> Descent:
    """Minimise from `start`. Each pass takes one probe, so `probe` is compiled once."""

    def unfinished(state: tuple) -> Array:
        _, best, _, count = state
        going = (best.decrement >= tolerance) & jnp.isfinite(best.value) & (count < MAX_STEPS)
        return (count == 0) | going

    def advance(state: tuple) -> tuple:
        point, best, length, count = state
        trial = point + length * best.step
        new = probe(trial, best.extra)
        gained = new.value <= best.value - length * best.decrement / 4
        accept = (count == 0) | (jnp.isfinite(new.value) & (gained | (best.decrement < TRUSTED)))
        return *choose(accept, (trial, new, 1.0), (point, best, length / 2)), count + 1

    infinity = jnp.asarray(jnp.inf, float)
    first = Probe(infinity, jnp.zeros_like(start), infinity, extra)
    point, best, _, count = jax.lax.while_loop(
        unfinished, advance, (start, first, jnp.ones(()), jnp.int32(0))
    )
    broken = ~jnp.isfinite(best.value + best.decrement)
    status = first_failure(
        (broken, Status.NON_FINITE), (best.decrement >= tolerance, Status.STEP_LIMIT)
    )
    point = jnp.where(status == Status.CONVERGED, point + best.step, point)
    return Descent(point, best, status, count)


def cholesky(matrix: Array) -> Array:
    """The lower factor; NaN unless `matrix` is positive definite."""
    if matrix.shape == (1, 1):
        return jnp.sqrt(jnp.where(matrix > 0, matrix, jnp.nan))
    return jax.lax.linalg.cholesky(matrix, symmetrize_input=False)


def solve_factored(factor: Array, right: Array) -> Array:
    """Solve (factor factor') x = right."""
    if factor.shape == (1, 1):
        return right / factor[0, 0] ** 2
    return cho_solve((factor, True), right)


def solve_definite(matrix: Array, right: Array) -> Array:
    """Solve a positive definite system."""
    return solve_factored(cholesky((matrix + matrix.T) / 2), right)


def is_singular(matrix: Array) -> Array:
    """Whether some column behind a Gram matrix has under 1e-12 of its square to itself."""
    return ~jnp.all(jnp.diag(cholesky(matrix)) ** 2 > 1e-12 * jnp.diag(matrix))


def gram(rows: Array, weight: Array) -> Array:
    """sum_i weight_i rows_i rows_i'."""
    return gram_by_weight(by_column(rows))(weight)


def by_column(rows: Array) -> Array:
    """The transpose. Sums over rows run ten times faster if a narrow matrix is stored that way.

    Stacking makes the compiler store it so; it would fold a plain transpose away.
    """
    return jnp.stack(list(rows.T)) if rows.shape[1] <= NARROW else rows.T


def gram_by_weight(columns: Array) -> Callable[[Array], Array]:
    """The Gram matrix of (q, n) `columns`, as a function of the weights."""
    q = len(columns)
    if q > NARROW:
        return lambda weight: (columns * weight[None]) @ columns.T
    products = (columns[:, None] * columns[None]).reshape(q * q, -1)
    return lambda weight: (products @ weight).reshape(q, q)


def batched_map(function: Callable, inputs: Any, elements: int) -> Any:
    """`vmap`, or a loop over batches where `elements` numbers for each input would be too many."""
    count = len(jax.tree.leaves(inputs)[0])
    if count * elements <= ELEMENTS:
        return jax.vmap(function)(inputs)
    # A size that divides the count leaves no remainder to compile a second time.
    size = max(k for k in range(1, max(ELEMENTS // elements, 1) + 1) if count % k == 0)
    return jax.lax.map(function, inputs, batch_size=size if size > 1 else None)


def value_and_jacobian(function: Callable, point: Array, elements: int) -> tuple[Array, Array]:
    """Forward-mode Jacobian of a vector function that works on about `elements` numbers."""
    value, linear = jax.linearize(function, point)
    return value, batched_map(linear, jnp.eye(len(point)), elements).T
