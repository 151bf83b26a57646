"""Simulate a generalized linear mixed model, with responses missing not at random if asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jglmm import families
from jglmm.mixed.data import Data, make_data
from jglmm.mixed.nonresponse import Missing
from jglmm.studies.covariates import check_size, column_names, covariates
from jglmm.studies.metrics import Truth
from jglmm.studies.settings import require, require_known


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MixedSample:
    """One replicate. `data.y` is complete: a method that allows for missingness must mask it."""

    data: Data
    seen: Array  # (N,) the row responded
    follow_up: Array  # (N,) it did not, and was followed up
    drivers: Array  # (N, h) the intercept and the columns that the response probability reads
    true_fixed: Array  # column numbers, for an oracle
    true_random: Array
    family: str = field(metadata={"static": True})
    link: str | None = field(metadata={"static": True})

    @property
    def missing(self) -> Missing:
        return Missing(self.seen, self.drivers, self.follow_up)


@dataclass(frozen=True, eq=False)
class Nonresponse:
    """logit P(seen) = x'coef + tilt y. A missing row is followed up with chance `follow_up`."""

    coef: Mapping[str, float]
    tilt: float
    follow_up: float = 0.2

    def __post_init__(self) -> None:
        require(0 <= self.follow_up <= 1, "follow_up must be from 0 to 1")


@dataclass(frozen=True, eq=False)
class MixedDesign:
    """Columns are Intercept, x1, ..., xp. All are fixed candidates; the first q, random ones."""

    family: str
    p: int
    beta: Mapping[str, float]
    sd: Mapping[str, float]  # of the true random effects
    q: int | None = None  # default: every column
    subjects: int | None = None
    visits: tuple[int, int] | None = None  # subjects' sizes are spread evenly over this range
    sizes: tuple[int, ...] | None = None  # or else each subject's size
    link: str | None = None
    dispersion: float = 1.0
    trials: int | None = None
    rho: float = 0.0  # the correlation of neighbouring covariates
    effect_correlation: float = 0.0  # of any two random effects
    assumed_family: str | None = None  # what the methods are told, if not the truth
    missing: Nonresponse | None = None

    def __post_init__(self) -> None:
        families.get(self.family, self.link)
        families.get(self.assumed_family or self.family, self.link)
        if self.sizes is None:
            require(self.subjects and self.visits, "give subjects and visits, or sizes")
            assert self.subjects and self.visits
            require(self.subjects > 0, "subjects must be at least 1")
            require(1 <= self.visits[0] <= self.visits[1], "visits must be [least, most], from 1")
            check_size(self.subjects * sum(self.visits) // 2, self.p, self.rho)
        else:
            require(self.subjects is self.visits is None, "give subjects and visits, or sizes")
            require(self.sizes and min(self.sizes) > 0, "each of sizes must be at least 1")
            check_size(sum(self.sizes), self.p, self.rho)
        require(1 <= self.n_random <= self.p + 1, f"q must be from 1 to p + 1 = {self.p + 1}")
        names = column_names(self.p)
        require_known(self.beta, names, "beta", "column")
        require_known(self.sd, names[: self.n_random], "sd (the first q columns)", "column")
        require_known(self.missing.coef if self.missing else (), names, "missing.coef", "column")
        require(min(self.sd.values(), default=0) >= 0, "sd must not be negative")
        require(self.dispersion > 0, "dispersion must be above 0")
        require(self.trials is None or self.family == "binomial", "trials is for the binomial")
        require(self.trials is None or self.trials > 0, "trials must be at least 1")
        least = -1 / max(len(self.sd) - 1, 1)
        require(
            least < self.effect_correlation < 1, f"effect_correlation must be in ({least:g}, 1)"
        )

    @property
    def n_random(self) -> int:
        return self.p + 1 if self.q is None else self.q

    @property
    def subject_sizes(self) -> np.ndarray:
        if self.sizes is not None:
            return np.array(self.sizes)
        assert self.subjects and self.visits
        least, most = self.visits
        return least + (2 * np.arange(self.subjects) + 1) * (most - least + 1) // (
            2 * self.subjects
        )

    def _by_column(self, values: Mapping[str, float]) -> np.ndarray:
        return np.array([values.get(name, 0.0) for name in column_names(self.p)])

    @cached_property
    def truth(self) -> Truth:
        beta = self._by_column(self.beta)
        return Truth(
            dict(zip(column_names(self.p), beta.tolist(), strict=True)),
            fixed=[True, *(beta[1:] != 0).tolist()],
            random=(self._by_column(self.sd)[: self.n_random] != 0).tolist(),
            intercept=True,
        )

    def __call__(self, key: Array) -> MixedSample:
        for_x, for_effects, for_y, for_seen, for_follow_up = jax.random.split(key, 5)
        sizes = self.subject_sizes
        subject = np.repeat(np.arange(len(sizes)), sizes)
        x = covariates(for_x, len(subject), self.p, self.rho)

        sd = self._by_column(self.sd)
        random = np.flatnonzero(sd)
        correlation = np.where(np.eye(len(random)), 1.0, self.effect_correlation)
        factor = sd[random, None] * np.linalg.cholesky(correlation)
        effects = jax.random.normal(for_effects, (len(sizes), len(random))) @ factor.T
        eta = x @ self._by_column(self.beta) + (x[:, random] * effects[subject]).sum(axis=1)

        trials = self.trials and jnp.full(eta.shape, float(self.trials))
        y = families.get(self.family, self.link).sample(for_y, eta, self.dispersion, trials)

        seen, follow_up, drivers = jnp.ones(y.shape, bool), jnp.zeros(y.shape, bool), np.array([0])
        if self.missing:
            coef = self._by_column(self.missing.coef)
            chance = jax.nn.sigmoid(x @ coef + self.missing.tilt * y)
            seen = jax.random.bernoulli(for_seen, chance)
            follow_up = ~seen & jax.random.bernoulli(for_follow_up, self.missing.follow_up, y.shape)
            drivers = np.union1d(drivers, np.flatnonzero(coef))
        return MixedSample(
            make_data(y, x, x[:, : self.n_random], subject, len(sizes), trials=trials),
            seen,
            follow_up,
            x[:, drivers],
            jnp.asarray(np.flatnonzero(np.array(self.truth.fixed))),
            jnp.asarray(random),
            self.assumed_family or self.family,
            self.link,
        )
