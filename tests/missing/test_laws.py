"""Each tilted law against (2) worked out by brute force."""

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from jglmm import missing
from jglmm.missing.data import Respondents
from jglmm.missing.sampling import draw

ETA = np.array([-0.5, 1.0, 4.0])
TILT, AT = 0.3, 2.5
LINE = np.arange(-20, 400, 5e-4) + 2.5e-4
LAWS = {
    "normal": (missing.Normal(), [1.0, np.log(2)], LINE, lambda eta: stats.norm(eta, 2).pdf),
    "binomial": (
        missing.Binomial(),
        [1.0],
        np.arange(2.0),
        lambda eta: stats.bernoulli(expit(eta)).pmf,
    ),
    "poisson": (
        missing.Poisson(),
        [1.0],
        np.arange(300.0),
        lambda eta: stats.poisson(np.exp(eta)).pmf,
    ),
    "gamma": (
        missing.Gamma(),
        [1.0, -np.log(4)],
        LINE,
        lambda eta: stats.gamma(4, 0, np.exp(eta) / 4).pdf,
    ),
}


def summaries(law, params, tilt, respondents):
    tilted = law.tilt(params, tilt, respondents, law.hold(respondents))
    points = tilted.points(32)
    square = (points.probability * points.values[..., 0] ** 2).sum(axis=0)
    return tilted.log_normaliser, tilted.mean[:, 0], square, tilted.cdf(AT, 0)


def brute_force(y, mass):
    tilted = mass * np.exp(-TILT * y)
    p = tilted / tilted.sum()
    return np.log(tilted.sum() / mass.sum()), p @ y, p @ y**2, p @ (y <= AT)


def ours(law, params, respondents):
    run = jax.jit(summaries, static_argnums=0)
    return np.transpose(run(law, np.array(params), np.array([TILT]), respondents))


@pytest.mark.parametrize("name", LAWS)
def test_exact_tilting(name):
    law, params, grid, density = LAWS[name]
    respondents = Respondents(np.ones((3, 1)), ETA[:, None], np.ones(3))
    expected = [brute_force(grid, density(eta)(grid)) for eta in ETA]
    np.testing.assert_allclose(ours(law, params, respondents), expected, rtol=1e-6, atol=1e-7)


def test_the_residual_and_kernel_laws():
    rng = np.random.default_rng(0)
    x, error, weight = rng.normal(size=900), rng.exponential(size=900), rng.integers(0, 3, 900)
    y = x + error
    respondents = Respondents(y[:, None], x[:, None], 1.0 * weight)
    residual = ours(missing.Residual(), [1.0], respondents)
    expected = np.array([brute_force(each + error, weight) for each in x])
    np.testing.assert_allclose(residual[:, :2], expected[:, :2], atol=1e-10)
    np.testing.assert_allclose(residual[:, 2:], expected[:, 2:], atol=0.02)  # these two are binned

    bandwidth = np.repeat(x, weight).std() * weight.sum() ** -0.2
    expected = [brute_force(y, weight * stats.norm.pdf(x, each, bandwidth)) for each in x]
    np.testing.assert_allclose(ours(missing.Kernel(), [], respondents), expected, atol=1e-9)


def test_resampling_reaches_the_tilted_law_and_reports_its_effective_size():
    law, params, x = missing.Normal(), np.array([1.0, 0.0]), np.zeros((400, 1))
    run = jax.jit(draw, static_argnums=(1, 5))
    pool, size = jax.device_get(
        run(jax.random.key(0), law, params, np.ones(1), x, missing.Sampling())
    )
    assert pool.values.shape == (50, 400, 1)
    np.testing.assert_allclose([pool.values.mean(), pool.values.std()], [-1, 1], atol=0.03)
    np.testing.assert_allclose(size.mean(), 1000 * np.exp(-1), rtol=0.1)
