"""The criterion that decides between models: -2 Laplace log-likelihood, plus a price for each term.

With p fixed and q random candidates, N rows and n subjects:

    a fixed term of df columns costs df log N + log p, or the upper 0.03/p point of chi-square(df)
    if that is larger, which bounds the chance of any false fixed effect;

    a random effect that joins a others costs log n + log q + c a. The a covariances that it adds
    cost c = 1 + n / (n + 50) each: less with few subjects, whose likelihood ratios are small.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtri

from jglmm.mixed.candidates import Candidates
from jglmm.mixed.fixed_step import term_widths
from jglmm.numerics.small import take

FALSE_PICK = 0.03


class Prices(NamedTuple):
    width: Array  # (p,) the number of columns in each column's term
    fixed: Array  # (p,) the price of each column's term
    random: Array  # of a random effect that correlates with no other
    covariance: Array  # of each covariance
    outlier: Array  # of setting one row aside, as if it had a parameter of its own

    def of_fixed(self, index: Array) -> Array:
        """The price of the terms whose columns are `index`."""
        return jnp.sum(take(self.fixed / self.width, index))

    def of_random(self, free: Array) -> Array:
        """The price of a D with this pattern."""
        effects = jnp.trace(free)
        return effects * self.random + (jnp.sum(free) - effects) / 2 * self.covariance


def prices(c: Candidates) -> Prices:
    term = c.terms.fixed_term
    width = term_widths(term)
    p = jnp.maximum(jnp.sum((c.x.usable & ~c.terms.fixed_forced) / width), 1)
    q = jnp.maximum(jnp.sum(c.slope_allowed & ~c.terms.random_forced), 1)
    n = jnp.maximum(c.data.subject_weight.sum(), 2)
    rows = jnp.maximum(c.data.row_weight.sum(), 2)
    return Prices(
        width=width,
        fixed=jnp.maximum(
            width * jnp.log(rows) + jnp.log(p), chi_square_point(FALSE_PICK / p, width)
        ),
        random=jnp.log(n * q),
        covariance=1 + n / (n + 50),
        outlier=3 * jnp.log(rows) + 15,
    )


def chi_square_point(tail: Array, df: Array) -> Array:
    """The upper `tail` point of chi-square(df), for a tail up to 0.05; good to 1.5%.

    It inverts the adjusted signed root r + log(u / r) / r, which is close to standard normal.
    """
    z = -ndtri(tail)
    x = df * (1 - 2 / (9 * df) + z * jnp.sqrt(2 / (9 * df))) ** 3
    for _ in range(2):
        r = jnp.sqrt(x - df - df * jnp.log(x / df))
        adjusted = r + jnp.log((x - df) / (jnp.sqrt(2 * df) * r)) / r
        x -= (adjusted - z) * 2 * r / (1 - df / x)
    return x
