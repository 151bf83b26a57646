"""Random subsets of subjects. A subset is a set of weights, so all subsets share one shape.

Resampling takes three steps: draw subsets with `halves` or `folds`, estimate on each with
`on_subsets`, and hand the stacked results to `stability`, `sample_splitting` or `cross_validate`.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.mixed import Data, Selection
from jglmm.numerics.small import take

T = TypeVar("T")


def present(data: Data) -> Array:
    """Which subjects are not padding."""
    return data.by_subject(data.row_weight) > 0


def folds(key: Array, data: Data, count: int) -> Array:
    """(count, n), true for members: all subjects but one of `count` parts of near equal size."""
    priority = jnp.where(present(data), jax.random.uniform(key, data.subject_weight.shape), 2.0)
    rank = jnp.argsort(jnp.argsort(priority))
    return present(data) & (rank % count != jnp.arange(count)[:, None])


def halves(key: Array, data: Data, count: int) -> Array:
    """(count, n), true for members: half of the subjects, then the other half, and so on."""
    pairs = jax.vmap(lambda key: folds(key, data, 2))(jax.random.split(key, -(-count // 2)))
    return pairs.reshape(-1, pairs.shape[-1])[:count]


def only(data: Data, members: Array) -> Data:
    """Make padding of the other subjects."""
    return data._replace(
        weight=data.weight * members[data.subject], subject_weight=data.subject_weight * members
    )


def on_subsets(
    estimator: Callable[[Data], T], data: Data, subsets: Array, batch: int | None = None
) -> T:
    """Stack `estimator` on each subset, in one compiled loop, `batch` at a time under `vmap`."""
    return lax.map(lambda members: estimator(only(data, members)), subsets, batch_size=batch)


def selected_columns(data: Data, selection: Selection) -> Data:
    """The data on the columns of `selection.fit`."""
    return data._replace(
        x=take(data.x, selection.fixed_index), z=take(data.z, selection.random_index)
    )
