"""Response families, equations (1) and (2): what one row says about its linear predictor eta.

A family is a hashable record of functions, so it is a static argument of every estimator.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jglmm.links import CLOGLOG, IDENTITY, INVERSE, LOG, LOGIT, PROBIT, Link
from jglmm.numerics.special import log1p_ratio, log_rising


class Response(NamedTuple):
    """The rows' responses, as a family sees them."""

    y: Array
    trials: Array | None = None  # binomial trials; None means one
    extra: Any = None  # whatever a wrapped family needs besides

    @property
    def size(self) -> Any:
        return _size(self.trials)


RowFunction = Callable[[Response, Array, Any], Array]  # of (response, eta, dispersion)


class Family(NamedTuple):
    """A response law. `make_family` derives the score and the weight from the rest."""

    name: str
    link: Link
    kernel: RowFunction  # the log-likelihood, less any part that depends on the response alone
    constant: Callable[[Response], Any] | None  # that part; None for a quasi-likelihood
    score: RowFunction  # d kernel / d eta
    weight: RowFunction  # (4): the expected information in eta
    variance: Callable[..., Array]  # (2): of y / trials, from (mu, dispersion, trials)
    start: Callable[[Response], Array]  # an eta that all but reproduces the response
    sample: Callable[..., Array]  # y, from (key, eta, dispersion, trials)
    in_range: Callable[..., Any]  # from (y, trials)
    range: str  # the same, in words
    # "scale" multiplies the variance. "extra" adds to it, and may be zero. None is fixed at 1.
    dispersion: Literal["scale", "extra"] | None
    # A family that imputes some rows names the one that it wraps, and imputes their squared
    # Pearson residuals from (response, eta, dispersion, those residuals).
    complete: Any = None
    pearson: Callable[..., Array] | None = None

    @property
    def counts_successes(self) -> bool:
        return self.link.log_complement is not None

    def is_binary(self, trials: Any) -> bool:
        return self.counts_successes and trials is None

    def sensitivity(self, response: Response, eta: Array, dispersion: ArrayLike) -> Array:
        """d log var(y) / d dispersion."""
        weight = (self.complete or self).weight
        value, slope = with_slope(
            lambda phi: weight(response, eta, phi), jnp.asarray(dispersion, float)
        )
        return -slope / jnp.maximum(value, 1e-100)

    def saturated(self, response: Response, dispersion: ArrayLike) -> Array:
        """About the most that the kernel can be."""
        return self.kernel(response, self.start(response), dispersion)

    def log_likelihood(self, response: Response, eta: Array, dispersion: ArrayLike = 1.0) -> Array:
        if self.constant is None:
            raise ValueError(f'{self.name} has no likelihood: use method="pql"')
        return self.kernel(response, eta, dispersion) + self.constant(response)


def with_slope(function: Callable[[Array], Any], at: Array) -> tuple[Any, Any]:
    """The value and the derivative of a function that acts row by row."""
    return jax.jvp(function, (at,), (jnp.ones_like(at),))


def make_family(
    name: str,
    link: Link,
    kernel: RowFunction,
    variance: Callable[..., Array],
    *,
    sample: Callable[..., Array],
    constant: Callable[[Response], Any] = lambda response: 0.0,
    start: Callable[[Response], Array] | None = None,
    score: RowFunction | None = None,
    weight: RowFunction | None = None,
    in_range: Callable[..., Any] = lambda y, trials=None: abs(y) < jnp.inf,
    range: str = "finite numbers",
    dispersion: Literal["scale", "extra"] | None = None,
) -> Family:
    """Build a family from its log-likelihood and variance. Each one built compiles anew."""

    def kernel_slope(response: Response, eta: Array, phi: Any) -> Array:
        return with_slope(lambda at: kernel(response, at, phi), eta)[1]

    def information(response: Response, eta: Array, phi: Any) -> Array:
        mu, slope = with_slope(link.mean, eta)
        return slope**2 / jnp.maximum(variance(mu, phi, response.trials), 1e-300)

    return Family(
        name=name,
        link=link,
        kernel=kernel,
        constant=constant,
        score=score or kernel_slope,
        weight=weight or information,
        variance=variance,
        start=start or (lambda response: link.eta(response.y)),
        sample=sample,
        in_range=in_range,
        range=range,
        dispersion=dispersion,
    )


def get(name: str, link: str | None = None) -> Family:
    """The built-in family of this name; the same record every time, so that it compiles once."""
    if name not in _BUILT_IN:
        raise ValueError(f"unknown family {name!r}: choose from {', '.join(_BUILT_IN)}")
    build, links = _BUILT_IN[name]
    for candidate in links:
        if link in (None, candidate.name):
            return build(candidate)
    raise ValueError(f"{name} has no link {link!r}: choose from {', '.join(k.name for k in links)}")


def binomial(link: str = "logit") -> Family:
    """Successes out of `trials`."""
    return get("binomial", link)


def poisson(link: str = "log") -> Family:
    """Counts with variance mu."""
    return get("poisson", link)


def negative_binomial(link: str = "log") -> Family:
    """Counts with variance mu + dispersion mu^2."""
    return get("negative_binomial", link)


def gamma(link: str = "log") -> Family:
    """Positive responses with variance dispersion mu^2."""
    return get("gamma", link)


def inverse_gaussian(link: str = "log") -> Family:
    """Positive responses with variance dispersion mu^3."""
    return get("inverse_gaussian", link)


def gaussian(link: str = "identity") -> Family:
    """Responses with variance dispersion."""
    return get("gaussian", link)


def overdispersed(family: Family, has_trials: bool) -> Family:
    """The family that adds extra variance to this one, or itself if there is none."""
    if family.name == "poisson":
        return _negative_binomial(family.link)
    if family.name == "binomial" and has_trials:
        return _beta_binomial(family.link)
    return family


@cache
def quasi(family: Family) -> Family:
    """Multiply the variance of a binomial or Poisson family by a free scale, for PQL."""
    if family.dispersion is not None:
        return family
    return family._replace(
        name=f"quasi_{family.name}",
        kernel=lambda response, eta, phi: family.kernel(response, eta, 1.0) / phi,
        constant=None,
        score=lambda response, eta, phi: family.score(response, eta, 1.0) / phi,
        weight=lambda response, eta, phi: family.weight(response, eta, 1.0) / phi,
        variance=lambda mu, phi, trials=None: phi * family.variance(mu, 1.0, trials),
        dispersion="scale",
    )


def _size(trials: Array | None) -> Any:
    return 1.0 if trials is None else trials


def _is_count(y: Any, trials: Any = None) -> Any:
    return (y >= 0) & (abs(y - y.round()) < 1e-8)


def _is_positive(y: Any, trials: Any = None) -> Any:
    return (y > 0) & (y < jnp.inf)


def _log_odds_parts(link: Link, eta: Array) -> tuple[Array, Array]:
    assert link.log_complement is not None
    return link.log_mean(eta), link.log_complement(eta)


@cache
def _binomial(link: Link) -> Family:
    def kernel(r: Response, eta: Array, _: Any) -> Array:
        log_success, log_failure = _log_odds_parts(link, eta)
        return r.y * log_success + (r.size - r.y) * log_failure

    def weight(r: Response, eta: Array, _: Any) -> Array:
        up, down = with_slope(lambda at: _log_odds_parts(link, at), eta)[1]
        return -r.size * up * down

    def log_choose(r: Response) -> Any:
        if r.trials is None:
            return 0.0
        return gammaln(r.trials + 1) - gammaln(r.y + 1) - gammaln(r.trials - r.y + 1)

    def sample(key: Array, eta: Array, _: Any = 1.0, trials: Array | None = None) -> Array:
        if trials is None:
            return jax.random.bernoulli(key, link.mean(eta)).astype(float)
        return jax.random.binomial(key, trials, link.mean(eta))

    family = make_family(
        "binomial",
        link,
        kernel,
        lambda mu, _=1.0, trials=None: mu * (1 - mu) / _size(trials),
        constant=log_choose,
        weight=weight,
        start=lambda r: link.eta((r.y + 0.25) / (r.size + 0.5)),
        sample=sample,
        in_range=lambda y, trials=None: _is_count(y) & (y <= _size(trials)),
        range="0 or 1, or whole numbers of successes up to the number of trials",
    )
    if link is not LOGIT:
        return family
    return family._replace(  # the same, with one exponential a row
        kernel=lambda r, eta, _: r.y * eta - r.size * jax.nn.softplus(eta),
        score=lambda r, eta, _: r.y - r.size * link.mean(eta),
        weight=lambda r, eta, _: r.size * link.mean(eta) * (1 - link.mean(eta)),
    )


@cache
def _beta_binomial(link: Link) -> Family:
    """Trials whose probability is beta with shapes mu / dispersion and (1 - mu) / dispersion."""
    plain = _binomial(link)

    def kernel(r: Response, eta: Array, phi: Any) -> Array:
        log_success, log_failure = _log_odds_parts(link, eta)
        return (
            plain.kernel(r, eta, 1.0)
            + log_rising(r.y, phi * jnp.exp(jnp.minimum(-log_success, 40.0)))
            + log_rising(r.size - r.y, phi * jnp.exp(jnp.minimum(-log_failure, 40.0)))
            - log_rising(r.size, phi)
        )

    def inflation(phi: Any, trials: Array | None) -> Array:
        return (1 + _size(trials) * phi) / (1 + phi)

    def sample(key: Array, eta: Array, phi: Any, trials: Array | None = None) -> Array:
        mixing, counting = jax.random.split(key)
        mu, precision = link.mean(eta), 1 / jnp.maximum(phi, 1e-10)
        probability = jax.random.beta(mixing, mu * precision, (1 - mu) * precision)
        return jax.random.binomial(counting, _size(trials), probability)

    return plain._replace(
        name="beta_binomial",
        kernel=kernel,
        score=lambda r, eta, phi: with_slope(lambda at: kernel(r, at, phi), eta)[1],
        weight=lambda r, eta, phi: plain.weight(r, eta, 1.0) / inflation(phi, r.trials),
        variance=lambda mu, phi, trials=None: (
            plain.variance(mu, 1.0, trials) * inflation(phi, trials)
        ),
        sample=sample,
        dispersion="extra",
    )


@cache
def _poisson(link: Link) -> Family:
    return make_family(
        "poisson",
        link,
        lambda r, eta, _: r.y * eta - jnp.exp(eta),
        lambda mu, _=1.0, trials=None: mu,
        constant=lambda r: -gammaln(r.y + 1),
        start=lambda r: jnp.log(r.y + 0.25),
        sample=lambda key, eta, _=1.0, trials=None: 1.0 * jax.random.poisson(key, jnp.exp(eta)),
        in_range=_is_count,
        range="whole numbers from 0 up",
    )


@cache
def _negative_binomial(link: Link) -> Family:
    plain = _poisson(link)

    def kernel(r: Response, eta: Array, alpha: Any) -> Array:
        mu = jnp.exp(eta)
        t = alpha * mu
        return r.y * (eta - jnp.log1p(t)) - mu * log1p_ratio(t) + log_rising(r.y, alpha)

    def sample(key: Array, eta: Array, alpha: Any, trials: Array | None = None) -> Array:
        mixing, counting = jax.random.split(key)
        rate = _gamma(link).sample(mixing, eta, jnp.maximum(alpha, 1e-10))
        return plain.sample(counting, jnp.log(rate))

    return plain._replace(
        name="negative_binomial",
        kernel=kernel,
        score=lambda r, eta, alpha: (r.y - jnp.exp(eta)) / (1 + alpha * jnp.exp(eta)),
        weight=lambda r, eta, alpha: jnp.exp(eta) / (1 + alpha * jnp.exp(eta)),
        variance=lambda mu, alpha, trials=None: mu + alpha * mu**2,
        sample=sample,
        dispersion="extra",
    )


@cache
def _gamma(link: Link) -> Family:
    def kernel(r: Response, eta: Array, phi: Any) -> Array:
        log_mu = link.log_mean(eta)
        return (jnp.log(r.y / phi) - log_mu - r.y * jnp.exp(-log_mu)) / phi - gammaln(1 / phi)

    def sample(key: Array, eta: Array, phi: Any, trials: Array | None = None) -> Array:
        return link.mean(eta) * phi * jax.random.gamma(key, 1 / phi, jnp.shape(eta))

    return make_family(
        "gamma",
        link,
        kernel,
        lambda mu, phi, trials=None: phi * mu**2,
        constant=lambda r: -jnp.log(r.y),
        sample=sample,
        in_range=_is_positive,
        range="numbers above 0",
        dispersion="scale",
    )


@cache
def _inverse_gaussian(link: Link) -> Family:
    def kernel(r: Response, eta: Array, phi: Any) -> Array:
        return -((r.y * jnp.exp(-link.log_mean(eta)) - 1) ** 2) / (2 * phi * r.y) - jnp.log(phi) / 2

    def sample(key: Array, eta: Array, phi: Any, trials: Array | None = None) -> Array:
        return jax.random.wald(key, link.mean(eta) * phi) / phi

    return make_family(
        "inverse_gaussian",
        link,
        kernel,
        lambda mu, phi, trials=None: phi * mu**3,
        constant=lambda r: -jnp.log(2 * jnp.pi * r.y**3) / 2,
        sample=sample,
        in_range=_is_positive,
        range="numbers above 0",
        dispersion="scale",
    )


@cache
def _gaussian(link: Link) -> Family:
    def sample(key: Array, eta: Array, phi: Any, trials: Array | None = None) -> Array:
        return link.mean(eta) + jnp.sqrt(phi) * jax.random.normal(key, jnp.shape(eta))

    return make_family(
        "gaussian",
        link,
        lambda r, eta, phi: -((r.y - link.mean(eta)) ** 2 / phi + jnp.log(2 * jnp.pi * phi)) / 2,
        lambda mu, phi, trials=None: phi * jnp.ones_like(mu),
        sample=sample,
        dispersion="scale",
    )


_BUILT_IN: dict[str, tuple[Callable[[Link], Family], tuple[Link, ...]]] = {  # default link first
    "binomial": (_binomial, (LOGIT, PROBIT, CLOGLOG)),
    "poisson": (_poisson, (LOG,)),
    "negative_binomial": (_negative_binomial, (LOG,)),
    "gamma": (_gamma, (LOG, INVERSE, IDENTITY)),
    "inverse_gaussian": (_inverse_gaussian, (LOG, INVERSE, IDENTITY)),
    "gaussian": (_gaussian, (IDENTITY,)),
}
