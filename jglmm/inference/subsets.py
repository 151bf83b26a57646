"""Random subsets of subjects. A subset is a set of weights, so all subsets share one shape."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jglmm import families
from jglmm.families import Family
from jglmm.mixed import Data, Selection
from jglmm.numerics.small import take


def present(data: Data) -> Array:
    """Which subjects are not padding."""
    return data.by_subject(data.row_weight) > 0


def deal(key: Array, data: Data, parts: int) -> Array:
    """Deal the subjects at random into parts of near equal size: (parts, n), true for members."""
    priority = jnp.where(present(data), jax.random.uniform(key, data.subject_weight.shape), 2.0)
    rank = jnp.argsort(jnp.argsort(priority))
    return present(data) & (rank % parts == jnp.arange(parts)[:, None])


def halves(key: Array, data: Data, repeats: int) -> Array:
    """(repeats, n): half of the subjects, then the other half, and so on."""
    pairs = jax.vmap(lambda key: deal(key, data, 2))(jax.random.split(key, -(-repeats // 2)))
    return pairs.reshape(-1, pairs.shape[-1])[:repeats]


def only(data: Data, members: Array) -> Data:
    """Make padding of the other subjects."""
    return data._replace(
        weight=data.weight * data.to_rows(members), subject_weight=data.subject_weight * members
    )


def selected_columns(data: Data, selection: Selection) -> Data:
    """The data on the columns of `selection.fit`."""
    return data._replace(
        x=take(data.x, selection.fixed_index), z=take(data.z, selection.random_index)
    )


def searched_family(data: Data, family: Family, options: dict[str, Any]) -> Family:
    """The family that `mixed.select` fits under these options."""
    if options.get("overdispersion", True):
        return families.overdispersed(family, data.trials is not None)
    return family
