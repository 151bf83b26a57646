"""Special functions that stay accurate, with their derivatives, as overdispersion vanishes."""

import jax.numpy as jnp
from jax import Array

_SHIFT = 6  # Stirling's series below is good to 1e-11 from here on


def log1p_ratio(t: Array) -> Array:
    """log(1 + t) / t, which is 1 at t = 0."""
    small = t < 1e-3
    series = 1 - t * (1 / 2 - t * (1 / 3 - t * (1 / 4 - t / 5)))
    return jnp.where(small, series, jnp.log1p(t) / jnp.where(small, 1.0, t))


def log_rising(count: Array, step: Array) -> Array:
    """log of 1 (1 + step) (1 + 2 step) ... with `count` factors, for step >= 0.

    It equals lgamma(count + 1/step) - lgamma(1/step) + count log(step), which cancels badly for a
    small step. Here both gamma functions are shifted up and expanded together.
    """
    shifted = step / (1 + _SHIFT * step)
    t = count * shifted
    product = 1 + count * step
    for j in range(1, _SHIFT):
        product *= 1 + count * (step / (1 + j * step))
    return (
        (count - 0.5) * jnp.log1p(t)
        + count * (log1p_ratio(t) - 1 + jnp.log1p(_SHIFT * step))
        + _stirling(shifted / (1 + t))
        - _stirling(shifted)
        - jnp.log(product)
    )


def _stirling(u: Array) -> Array:
    """lgamma(1/u) less its leading terms."""
    v = jnp.square(u)
    return u * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680 - v / 1188))))
