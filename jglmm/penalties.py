"""Penalties on the size t >= 0 of a term, for equations (7) and (8).

Sizes are standardised, so that a level is on the scale of a z statistic. Any penalty that is
concave and increasing in t will do: the solver needs only its slope.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Penalty(NamedTuple):
    """A hashable record of two functions of (size, level); the level is traced."""

    name: str
    value: Callable[[Array, Array], Array]
    slope: Callable[[Array, Array], Array]  # d value / d size


@cache
def lasso() -> Penalty:
    """level t."""
    return Penalty("lasso", lambda t, level: level * t, lambda t, level: level * jnp.ones_like(t))


@cache
def scad(a: float = 3.7) -> Penalty:
    """The LASSO up to `level`, flattening out at `a` times that (Fan and Li, 2001)."""

    def value(t: Array, level: Array) -> Array:
        t = jnp.minimum(t, a * level)
        return level * t - jnp.maximum(t - level, 0) ** 2 / (2 * (a - 1))

    return Penalty("scad", value, lambda t, level: jnp.clip((a * level - t) / (a - 1), 0, level))


@cache
def mcp(a: float = 3.0) -> Penalty:
    """A slope that falls evenly from `level` to zero at `a` times that (Zhang, 2010)."""

    def value(t: Array, level: Array) -> Array:
        t = jnp.minimum(t, a * level)
        return level * t - t**2 / (2 * a)

    return Penalty("mcp", value, lambda t, level: jnp.maximum(level - t / a, 0))


@cache
def adaptive_lasso() -> Penalty:
    """The LASSO with slope level^2 / pilot (Zou, 2006), which needs no full fit when p > N.

    A term's pilot is its unpenalised size given the other terms. At a solution that is
    t + slope, so the slope solves slope (t + slope) = level^2. For a pilot of your own, give the
    LASSO one level for each column.
    """

    def slope(t: Array, level: Array) -> Array:
        return (jnp.sqrt(t**2 + 4 * level**2 + 1e-300) - t) / 2

    def value(t: Array, level: Array) -> Array:
        return t * slope(t, level) / 2 + level**2 * jnp.arcsinh(t / (2 * level + 1e-100))

    return Penalty("adaptive_lasso", value, slope)


def get(name: str) -> Penalty:
    """The built-in penalty of this name."""
    built_in = {penalty.name: penalty for penalty in (scad(), lasso(), mcp(), adaptive_lasso())}
    if name not in built_in:
        raise ValueError(f"unknown penalty {name!r}: choose from {', '.join(built_in)}")
    return built_in[name]
