"""Link functions: g(mu) = eta."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

Map = Callable[[Array], Array]


class Link(NamedTuple):
    """A link, with the logarithms that keep a likelihood accurate in the tails."""

    name: str
    eta: Map  # g
    mean: Map  # its inverse
    log_mean: Map  # log mu, from eta
    log_complement: Map | None = None  # log(1 - mu), for a probability
    has_units: bool = False  # whether eta changes scale with y


LOG = Link("log", jnp.log, jnp.exp, lambda eta: eta)
IDENTITY = Link("identity", lambda mu: mu, lambda eta: eta, jnp.log, has_units=True)
INVERSE = Link("inverse", jnp.reciprocal, jnp.reciprocal, lambda eta: -jnp.log(eta), has_units=True)
LOGIT = Link(
    "logit", special.logit, jax.nn.sigmoid, jax.nn.log_sigmoid, lambda eta: jax.nn.log_sigmoid(-eta)
)
PROBIT = Link(
    "probit", special.ndtri, special.ndtr, special.log_ndtr, lambda eta: special.log_ndtr(-eta)
)
CLOGLOG = Link(
    "cloglog",
    lambda mu: jnp.log(-jnp.log1p(-mu)),
    lambda eta: -jnp.expm1(-jnp.exp(eta)),
    lambda eta: jnp.log(-jnp.expm1(-jnp.exp(jnp.clip(eta, -100.0, 6.0)))),
    lambda eta: -jnp.exp(eta),
)
