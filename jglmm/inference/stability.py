"""Stability selection: how often each effect is chosen from half of the subjects."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jglmm.mixed import Selection
from jglmm.numerics.status import succeeded


class Stability(NamedTuple):
    fixed: Array  # (p,) the share of the successful selections that hold each column
    random: Array  # (q,)


def stability(selections: Selection) -> Stability:
    """Summarise selections that are stacked along a first axis, as by `on_subsets`."""
    ok = succeeded(selections.status)[:, None]
    sides = selections.fixed, selections.random
    return Stability(*(jnp.mean(chosen, 0, float, where=ok) for chosen in sides))
