"""Longitudinal data in long format, and what is known about its columns.

Rows may come in any order. A row of weight zero, a subject with no rows and a column of zeros
are padding: they change no result, so data sets of different sizes can share one shape.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Response
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import outer, short_sum

MANY_ROWS, _LARGE, _BLOCKS = 65_536, 1 << 23, 12


class Data(NamedTuple):
    """N rows on n subjects, as JAX or NumPy arrays. Build it with `make_data`."""

    y: Any  # (N,) the response; successes, for binomial trials
    x: Any  # (N, p) fixed-effect columns, the intercept among them
    z: Any  # (N, q) random-effect columns, likewise
    subject: Any  # (N,) integers in 0..n-1
    subject_weight: Any  # (n,) multiplies a subject's marginal log-likelihood
    weight: Any  # (N,) multiplies a row's log-likelihood: 2 counts the row twice
    offset: Any  # (N,) added to the linear predictor
    trials: Any = None  # (N,) binomial trials; None means one
    extra: Any = None  # a pytree of further inputs that a wrapped family reads

    @property
    def response(self) -> Response:
        return Response(self.y, self.trials, self.extra)

    @property
    def row_weight(self) -> Array:
        """How much each row counts, its subject's weight included."""
        return self.weight * self.subject_weight[self.subject]

    def by_subject(self, rows: Array) -> Array:
        """Sum (N, ...) to (n, ...)."""
        n = self.subject_weight.shape[0]
        return jax.ops.segment_sum(rows, self.subject, n, mode="promise_in_bounds")

    def outer_by_subject(self, left: Array, right: Array) -> Array:
        """Sum the rows' outer products to (n, a, b); for many rows, one column at a time."""
        if len(left) <= MANY_ROWS:
            return self.by_subject(outer(left, right))
        return lax.map(lambda one: self.by_subject(one[:, None] * right), left.T).swapaxes(0, 1)

    def to_rows(self, subjects: Array) -> Array:
        """Repeat (n, ...) to (N, ...)."""
        return subjects.at[self.subject].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def total(self, function: Callable[["Data"], Any], weight: Array) -> Any:
        """`function` of x, z and subject with this `weight`, in which it must be linear.

        A long or large x is taken a block of rows at a time, so that nothing of its size is formed.
        """
        rows = len(weight)
        if rows <= MANY_ROWS and self.x.size <= _LARGE:
            return function(self._replace(weight=weight))
        size = -(-rows // _BLOCKS)

        def of_block(number: Array) -> Any:
            first = jnp.minimum(number * size, rows - size)  # the last block overlaps
            x, z, subject, share = (
                lax.dynamic_slice_in_dim(field, first, size)
                for field in (self.x, self.z, self.subject, weight)
            )
            share *= first + jnp.arange(size) >= number * size
            return function(self._replace(x=x, z=z, subject=subject, weight=share))

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, 0))
        return lax.fori_loop(
            0, _BLOCKS, lambda i, sums: jax.tree.map(jnp.add, sums, of_block(i)), zero
        )

    def random_part(self, effects: Array) -> Array:
        """z_ij'b_i for each row, from b of shape (n, q)."""
        return short_sum(self.z * self.to_rows(effects))


class Terms(NamedTuple):
    """How columns enter a model. Every field is an array, so changing one compiles nothing.

    None asks for the default.
    """

    fixed_term: Any = None  # (p,) labels in 0..p-1; equal labels go together. Default: singly
    random_term: Any = None  # (q,) labels in 0..q-1, likewise
    fixed_forced: Any = None  # (p,) true where always kept. The intercept always is
    random_forced: Any = None  # (q,) likewise. Default: none
    parent: Any = None  # (q,) the column of x that equals z_k, or -1. Default: found by comparing
    block: Any = None  # (q,) effects correlate where their labels are equal. Default: all do


class Capacity(NamedTuple):
    """The most columns that a selected model can hold. Static: a change compiles again."""

    fixed: Any = 16
    random: Any = 4


def make_data(
    y: ArrayLike,
    x: ArrayLike,
    z: ArrayLike,
    subject: ArrayLike,
    n_subjects: int | None = None,
    *,
    weight: ArrayLike = 1.0,
    subject_weight: ArrayLike = 1.0,
    offset: ArrayLike = 0.0,
    trials: ArrayLike | None = None,
) -> Data:
    """Check shapes and fill in defaults. `n_subjects` is needed when `subject` is traced."""
    require_float64()
    y, x, z = (jnp.asarray(array, float) for array in (y, x, z))
    if y.ndim != 1 or x.ndim != 2 or z.ndim != 2 or np.ndim(subject) != 1:
        raise ValueError("y and subject must be vectors, and x and z matrices")
    lengths = {"y": len(y), "x": len(x), "z": len(z), "subject": np.shape(subject)[0]}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the numbers of rows differ: {lengths}")
    if not jnp.issubdtype(jnp.result_type(subject), jnp.integer):
        raise ValueError("subject must hold integers in 0..n_subjects-1")
    if not isinstance(subject, jax.core.Tracer):
        lowest, highest = int(np.min(subject)), int(np.max(subject))
        n_subjects = n_subjects or highest + 1
        if lowest < 0 or highest >= n_subjects:
            raise ValueError(f"subject runs from {lowest} to {highest}, not 0..{n_subjects - 1}")
    elif n_subjects is None:
        raise ValueError("give n_subjects: it fixes a shape, and subject is traced")

    def filled(value: ArrayLike, size: int) -> Array:
        return jnp.broadcast_to(jnp.asarray(value, float), (size,))

    return Data(
        y=y,
        x=x,
        z=z,
        subject=jnp.asarray(subject, jnp.int32),
        subject_weight=filled(subject_weight, n_subjects),
        weight=filled(weight, len(y)),
        offset=filled(offset, len(y)),
        trials=None if trials is None else filled(trials, len(y)),
    )
