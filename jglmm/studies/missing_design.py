"""Simulate independent rows whose responses are missing not at random, with a follow-up.

Respondents follow a generalized linear model, and logit P(seen | x) is linear in x1.
Nonrespondents follow the respondents' law tilted by exp(-tilt y), which is the same as
logit P(seen | x, y) = g(x) + tilt y.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit

from jglmm import families
from jglmm.studies.covariates import check_size, covariates
from jglmm.studies.metrics import Truth
from jglmm.studies.settings import require


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MissingSample:
    """One replicate. `y` is NaN where it was neither seen nor followed up."""

    y: Array  # (n,)
    x: Array  # (n, p + 1), the intercept first
    seen: Array  # (n,)
    follow_up: Array  # (n,)
    family: str = field(metadata={"static": True})


@dataclass(frozen=True, eq=False)
class MissingDesign:
    """The targets are the mean of y and its least-squares slope on x1, in the whole population.

    Covariates are independent standard normal. For respondents,
    eta = intercept + slope x1 + rest (x2 + ... + xp) / sqrt(p - 1).
    """

    n: int
    p: int = 1
    family: Literal["gaussian", "binomial", "poisson", "gamma"] = "gaussian"
    intercept: float = 1.0
    slope: float = 1.0
    rest: float = 1.0
    dispersion: float = 1.0
    tilt: float = 0.8
    response: tuple[float, float] = (0.7, 0.5)  # logit P(seen | x): its intercept and x1's slope
    follow_up: float = 0.2

    def __post_init__(self) -> None:
        require(self.n > 0, "n must be at least 1")
        check_size(self.n, self.p, 0.0)
        require(self.dispersion > 0, "dispersion must be above 0")
        require(0 <= self.follow_up <= 1, "follow_up must be from 0 to 1")
        require(self.family != "gamma" or self.tilt >= 0, "a gamma law needs a tilt of 0 or more")

    def _eta(self, x1: Any, others: Any, seen: Any) -> Any:
        """The linear predictor of respondents or, where not `seen`, of the tilted law."""
        eta = self.intercept + self.slope * x1 + self.rest * others * (self.p > 1)
        tilt = self.tilt * (1.0 - seen)
        if self.family == "gamma":  # the rate rises by the tilt
            return -jnp.log(jnp.exp(-eta) + tilt * self.dispersion)
        return eta - tilt * (self.dispersion if self.family == "gaussian" else 1.0)

    @cached_property
    def truth(self) -> Truth:
        nodes, weights = np.polynomial.hermite_e.hermegauss(64)
        x1, others, weight = nodes[:, None], nodes[None], np.outer(weights, weights) / (2 * np.pi)
        chance = expit(self.response[0] + self.response[1] * x1)
        with jax.enable_x64(True):
            seen, unseen = (
                np.asarray(families.get(self.family).link.mean(self._eta(x1, others, responded)))
                for responded in (1.0, 0.0)
            )
        mean = chance * seen + (1 - chance) * unseen
        return Truth({"mean": (weight * mean).sum(), "slope": (weight * mean * x1).sum()})

    def __call__(self, key: Array) -> MissingSample:
        for_x, for_seen, for_y, for_follow_up = jax.random.split(key, 4)
        x = covariates(for_x, self.n, self.p, 0.0)
        chance = jax.nn.sigmoid(self.response[0] + self.response[1] * x[:, 1])
        seen = jax.random.bernoulli(for_seen, chance)
        eta = self._eta(x[:, 1], x[:, 2:].sum(axis=1) / np.sqrt(max(self.p - 1, 1)), seen)
        y = families.get(self.family).sample(for_y, eta, self.dispersion)
        follow_up = ~seen & jax.random.bernoulli(for_follow_up, self.follow_up, y.shape)
        return MissingSample(
            jnp.where(seen | follow_up, y, jnp.nan), x, seen, follow_up, self.family
        )
