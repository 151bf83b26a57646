"""The covariates of the simulated designs."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from jglmm.studies.settings import require

MOST_COVARIATES = 10**6
MOST_CELLS = 10**9


def column_names(p: int) -> list[str]:
    return ["Intercept", *(f"x{j + 1}" for j in range(p))]


def check_size(rows: int, p: int, rho: float) -> None:
    require(1 <= p <= MOST_COVARIATES, f"p must be from 1 to {MOST_COVARIATES:,}")
    require(
        rows * p <= MOST_CELLS, f"{rows:,} rows of {p:,} covariates exceed {MOST_CELLS:,} values"
    )
    require(abs(rho) < 1, "rho must be between -1 and 1")


def covariates(key: Array, rows: int, p: int, rho: float) -> Array:
    """An intercept and p standard normal columns, with cor(x_j, x_k) = rho^|j - k|."""
    noise = jax.random.normal(key, (p, rows))

    def follow(previous: Array, fresh: Array) -> tuple[Array, Array]:
        column = rho * previous + math.sqrt(1 - rho**2) * fresh
        return column, column

    later = jax.lax.scan(follow, noise[0], noise[1:])[1] if rho else noise[1:]
    return jnp.concatenate([jnp.ones((1, rows)), noise[:1], later]).T
