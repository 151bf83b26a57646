"""Linear algebra on many small matrices at once, one for each subject or row.

Library routines cost more to call than such a matrix costs to multiply, so these are written as
elementwise work that the compiler fuses.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

T = TypeVar("T")

# A sum over one short axis. XLA hands a plain sum to a library, which first writes the product
# out in full and is ten times slower here. It does not recognise a - (-1) b, and fuses that.
_short_sum = Primitive("short_sum")


def _fused_sum(x: Array, *, axis: int) -> Array:
    return lax.reduce(x, jnp.zeros((), x.dtype), lambda a, b: a - b * -1.0, (axis,))


def _short_sum_shape(x: Any, *, axis: int) -> Any:
    return jax.core.ShapedArray(x.shape[:axis] + x.shape[axis + 1 :], x.dtype)


def _short_sum_transpose(cotangent: Array, x: Any, *, axis: int) -> list[Array]:
    return [jnp.broadcast_to(jnp.expand_dims(cotangent, axis), x.aval.shape)]


def _short_sum_batch(args: Any, axes: Any, *, axis: int) -> tuple[Array, int]:
    return _short_sum.bind(jnp.moveaxis(args[0], axes[0], 0), axis=axis + 1), 0


_short_sum.def_impl(lambda x, *, axis: jnp.sum(x, axis))
_short_sum.def_abstract_eval(_short_sum_shape)
ad.deflinear2(_short_sum, _short_sum_transpose)
batching.primitive_batchers[_short_sum] = _short_sum_batch
mlir.register_lowering(_short_sum, mlir.lower_fun(_fused_sum, multiple_results=False))


def short_sum(x: Array, axis: int = -1) -> Array:
    """`jnp.sum` over a short axis."""
    return _short_sum.bind(x, axis=axis % x.ndim)


def matvec(matrix: Array, vector: Array) -> Array:
    return short_sum(matrix * vector[..., None, :])


def matmul(left: Array, right: Array) -> Array:
    return short_sum(left[..., :, :, None] * right[..., None, :, :], -2)


def outer(left: Array, right: Array) -> Array:
    return left[..., :, None] * right[..., None, :]


def invert(matrices: Array, least_pivot: float = 1e-300) -> tuple[Array, Array]:
    """The inverses and log-determinants of positive definite matrices, by sweeping.

    A pivot below `least_pivot` is raised to it, which adds to the matrix's diagonal.
    """
    size = matrices.shape[-1]

    def sweep(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        swept, log_determinant = state
        here = jnp.arange(size) == k
        column = lax.dynamic_index_in_dim(swept, k, -2, keepdims=False)
        pivot = jnp.maximum(lax.dynamic_index_in_dim(column, k, -1), least_pivot)
        column = jnp.where(here, -1.0, column)
        rest = jnp.where(here[:, None] | here, 0.0, swept)
        return rest - outer(column, column / pivot), log_determinant + jnp.log(pivot[..., 0])

    swept, log_determinant = lax.fori_loop(
        0, size, sweep, (matrices, jnp.zeros(matrices.shape[:-2]))
    )
    return -swept, log_determinant


def restrict(matrix: Array, kept: Array, ridge: float = 1e-10) -> Array:
    """A symmetric matrix on the `kept` rows and columns, and the identity on the others.

    The relative `ridge` lets a singular matrix be factored.
    """
    diagonal = jnp.where(kept, ridge * jnp.abs(jnp.diagonal(matrix)) + 1e-200, 1.0)
    return jnp.where(kept[:, None] & kept, matrix, 0.0) + jnp.diag(diagonal)


def solve_on(matrix: Array, kept: Array, right: Array, ridge: float = 1e-10) -> Array:
    """Solve a positive semidefinite system in the `kept` unknowns; the others are zero."""
    factor = lax.linalg.cholesky(restrict(matrix, kept, ridge), symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), jnp.where(kept, right.T, 0.0).T)


def choose(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` for whole pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def top(priority: Array, size: int) -> Array:
    """The positions of the `size` largest positive priorities, largest first, then -1.

    Ties keep their order, so a boolean mask gives its true positions in rising order.
    """
    values, index = lax.top_k(lax.stop_gradient(priority).astype(jnp.float32), size)
    return jnp.where(values > 0, index, -1)


def take(array: Array, index: Array, fill: Any = 0) -> Array:
    """`array[..., index]`, with `fill` where the index is -1."""
    taken = jnp.take(array, index, axis=-1, mode="clip")
    return jnp.where(index >= 0, taken, jnp.asarray(fill, array.dtype))


def spread(values: Array, index: Array, size: int) -> Array:
    """The reverse of `take`: a vector of zeros with `values` at `index`."""
    empty = jnp.zeros(size, values.dtype)
    return empty.at[index].set(values, mode="drop", wrap_negative_indices=False)
