import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from jglmm import families, penalties
from jglmm.families import Response

TRIALS = 7.0
LAWS = [
    (families.binomial(), 1.0, lambda mu, _: stats.binom(7, mu)),
    (families.binomial("probit"), 1.0, lambda mu, _: stats.binom(7, mu)),
    (families.binomial("cloglog"), 1.0, lambda mu, _: stats.binom(7, mu)),
    (
        families.overdispersed(families.binomial(), True),
        0.3,
        lambda mu, phi: stats.betabinom(7, mu / phi, (1 - mu) / phi),
    ),
    (families.poisson(), 1.0, lambda mu, _: stats.poisson(mu)),
    (families.negative_binomial(), 0.4, lambda mu, a: stats.nbinom(1 / a, 1 / (1 + a * mu))),
    (families.gamma(), 0.4, lambda mu, phi: stats.gamma(1 / phi, scale=mu * phi)),
    (families.gamma("inverse"), 0.4, lambda mu, phi: stats.gamma(1 / phi, scale=mu * phi)),
    (families.inverse_gaussian(), 0.2, lambda mu, phi: stats.invgauss(mu * phi, scale=1 / phi)),
    (families.gaussian(), 2.0, lambda mu, phi: stats.norm(mu, phi**0.5)),
]


@pytest.mark.parametrize(("family", "phi", "law"), LAWS, ids=[case[0].name for case in LAWS])
def test_a_family_agrees_with_scipy(family, phi, law):
    eta = np.linspace(0.2, 1.2, 20_000)
    trials = TRIALS if family.name in ("binomial", "beta_binomial") else None
    y = law(np.asarray(family.link.mean(eta)), phi).rvs(random_state=0).astype(float)

    def reference(at):
        frozen = law(np.asarray(family.link.mean(at)), phi)
        discrete = isinstance(frozen.dist, stats.rv_discrete)
        return frozen.logpmf(y) if discrete else frozen.logpdf(y)

    @jax.jit
    def report(y, eta):
        rows = (Response(y, trials), eta, phi)
        variance = family.variance(family.link.mean(eta), phi, trials)
        return family.log_likelihood(*rows), family.score(*rows), family.weight(*rows), variance

    loglik, score, weight, variance = report(y, eta)
    np.testing.assert_allclose(loglik, reference(eta), atol=1e-9)
    slope = (reference(eta + 1e-6) - reference(eta - 1e-6)) / 2e-6
    np.testing.assert_allclose(score, slope, atol=1e-6)
    assert np.mean(score**2 / weight) == pytest.approx(1, abs=0.06)
    truth = law(np.asarray(family.link.mean(eta)), phi)
    np.testing.assert_allclose(variance * (trials or 1) ** 2, truth.var())
    drawn = jax.jit(lambda key: family.sample(key, eta, phi, trials))(jax.random.key(0))
    standard = (np.asarray(drawn) - truth.mean()) / truth.std()
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.04)
    assert family.in_range(y, trials).all()


def test_negative_binomial_at_zero_dispersion_is_poisson_with_the_known_score():
    y, eta = jnp.array([0.0, 1, 5, 300]), jnp.array([0.1, -1, 2, 5.5])
    loglik, slope = jax.jvp(
        lambda alpha: families.negative_binomial().log_likelihood(Response(y), eta, alpha),
        (0.0,),
        (1.0,),
    )
    np.testing.assert_allclose(loglik, stats.poisson.logpmf(y, np.exp(eta)))
    np.testing.assert_allclose(slope, ((y - np.exp(eta)) ** 2 - y) / 2)


def test_unknown_names_list_the_choices():
    assert families.get("binomial") is families.binomial("logit")
    with pytest.raises(ValueError, match="poisson"):
        families.get("poison")
    with pytest.raises(ValueError, match="probit"):
        families.get("binomial", "log")
    with pytest.raises(ValueError, match="scad"):
        penalties.get("ridge")


@pytest.mark.parametrize("name", ["scad", "lasso", "mcp", "adaptive_lasso"])
def test_a_penalty_is_the_integral_of_its_slope(name):
    penalty, size = penalties.get(name), np.linspace(0, 12, 12_001)
    slope = penalty.slope(size, 2.0)
    assert slope[0] == pytest.approx(2.0)
    area = integrate.cumulative_trapezoid(slope, size, initial=0)
    np.testing.assert_allclose(penalty.value(size, 2.0), area, atol=1e-6)
