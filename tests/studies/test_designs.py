import jax
import numpy as np
import pytest

from jglmm.studies import MissingDesign, MixedDesign, Nonresponse, draw


def logistic_fit(x, y):
    beta = np.zeros(x.shape[1])
    for _ in range(20):
        mu = 1 / (1 + np.exp(-x @ beta))
        beta += np.linalg.solve((x.T * mu * (1 - mu)) @ x, x.T @ (y - mu))
    return beta


def test_a_mixed_design_has_the_stated_law():
    design = MixedDesign(
        "gaussian",
        3,
        beta={"Intercept": 1.0, "x3": -0.5},
        sd={"Intercept": 1.0, "x1": 0.5},
        q=3,
        subjects=3000,
        visits=(6, 11),
        dispersion=1e-4,
        rho=0.6,
        effect_correlation=-0.4,
        missing=Nonresponse({"Intercept": 1.5, "x2": 1.0}, tilt=-0.7, follow_up=0.3),
    )
    sample = jax.tree.map(np.asarray, draw(design, 0))
    y, x, z, subject = sample.data[:4]
    assert np.bincount(np.bincount(subject)).tolist() == [0] * 6 + [500] * 6
    np.testing.assert_array_equal(z, x[:, :3])
    lags = abs(np.subtract.outer(range(3), range(3)))
    np.testing.assert_allclose(np.cov(x[:, 1:].T), 0.6**lags, atol=0.03)

    own = np.array([np.linalg.lstsq(x[subject == i], y[subject == i])[0] for i in range(3000)])
    np.testing.assert_allclose(own.mean(axis=0), design.truth.vector, atol=0.06)
    np.testing.assert_allclose(np.cov(own.T[:2]), [[1, -0.2], [-0.2, 0.25]], atol=0.06)
    assert own[:, 2:].std(axis=0).max() < 0.05
    assert design.truth[1:3] == ([True, False, False, True], [True, True, False])

    response = logistic_fit(np.column_stack([sample.drivers, y]), sample.seen)
    np.testing.assert_allclose(response, [1.5, 1.0, -0.7], atol=0.08)
    assert not (sample.seen & sample.follow_up).any()
    assert sample.follow_up.sum() / (~sample.seen).sum() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(
    ("family", "options", "mean", "variance"),
    [
        ("binomial", {"trials": 8, "link": "cloglog"}, 8 * 0.8077, 8 * 0.8077 * 0.1923),
        ("poisson", {}, 1.649, 1.649),
        ("negative_binomial", {"dispersion": 0.5}, 1.649, 1.649 + 0.5 * 1.649**2),
        ("gamma", {"dispersion": 0.25}, 1.649, 0.25 * 1.649**2),
        ("inverse_gaussian", {"dispersion": 0.1}, 1.649, 0.1 * 1.649**3),
    ],
)
def test_every_family_has_its_mean_and_variance(family, options, mean, variance):
    design = MixedDesign(family, 1, {"Intercept": 0.5}, {}, sizes=(5000, 15000), **options)
    y = np.asarray(draw(design, 0).data.y)
    assert y.mean() == pytest.approx(mean, rel=0.03)
    assert y.var() == pytest.approx(variance, rel=0.06)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "gamma"])
def test_a_missing_design_has_the_stated_truth_and_tilt(family):
    settings = {"intercept": 0.2, "slope": 0.4, "rest": 0.3, "dispersion": 0.5, "tilt": 0.6}
    design = MissingDesign(100_000, 3, family, follow_up=1.0, **settings)
    sample = jax.tree.map(np.asarray, draw(design, 0))
    found = np.linalg.lstsq(sample.x[:, :2], sample.y)[0]
    np.testing.assert_allclose(found, design.truth.vector, atol=0.012)
    index = sample.x[:, 2:].sum(axis=1) * 0.3 / np.sqrt(2) + 0.4 * sample.x[:, 1]
    flexible_g = np.column_stack([sample.x[:, :2], index, index**2, index**3])
    tilt = logistic_fit(np.column_stack([flexible_g, sample.y]), sample.seen)[-1]
    assert tilt == pytest.approx(0.6, abs=0.04)


def test_only_seen_and_followed_responses_are_given():
    design = MissingDesign(5000)
    sample = jax.tree.map(np.asarray, draw(design, 0))
    np.testing.assert_array_equal(np.isnan(sample.y), ~sample.seen & ~sample.follow_up)
    assert (~sample.seen).mean() == pytest.approx(0.34, abs=0.02)
    assert not np.array_equal(sample.x, draw(design, 1).x)
    assert not np.array_equal(sample.x, draw(design, 0, seed=1).x)
