"""Stability selection: how often each effect is chosen from half of the subjects."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jglmm import mixed
from jglmm.families import Family
from jglmm.inference.subsets import halves, only
from jglmm.mixed import Data, Terms
from jglmm.numerics.status import succeeded


class Stability(NamedTuple):
    fixed: Array  # (p,) the share of the successful selections that hold each column
    random: Array  # (q,)
    status: Array  # (repeats,)


def stability_selection(
    key: Array,
    data: Data,
    family: Family,
    terms: Terms = Terms(),
    *,
    repeats: int = 100,
    batch: int | None = None,
    **options: Any,
) -> Stability:
    """Select on `repeats` halves, in complementary pairs, in one compiled loop.

    `batch` of them run at a time under `vmap`. `options` go to `mixed.select`.
    """

    def choose(members: Array) -> tuple[Array, Array, Array]:
        chosen = mixed.select(only(data, members), family, terms, method=None, **options)
        return chosen.fixed, chosen.random, chosen.status

    fixed, random, status = lax.map(choose, halves(key, data, repeats), batch_size=batch)
    ok = succeeded(status)[:, None]
    return Stability(*(jnp.mean(chosen, 0, float, where=ok) for chosen in (fixed, random)), status)
