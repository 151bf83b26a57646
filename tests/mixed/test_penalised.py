"""The source's estimator at given levels, and the traps of a literal reading."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import linalg

from experiments import traps
from jglmm import families, mixed
from jglmm.numerics.status import Status, succeeded

SMALL = replace(traps.COUNTS, subjects=60, visits=(5, 12), p=12, q=6, shape=(600, 60))


@pytest.fixture(scope="module")
def draws():
    return [traps.draw(SMALL, np.random.default_rng(seed)) for seed in range(12)]


@pytest.fixture(scope="module")
def fit():
    return lambda data, *levels: jax.device_get(mixed.penalised(data, families.poisson(), *levels))


def test_the_estimate_solves_the_dense_equations(draws, fit):
    data, result = draws[4], fit(draws[4], 2.5, 1.2)
    assert succeeded(result.status) and result.change < 1e-8
    assert set(np.flatnonzero(result.fixed)) == set(SMALL.beta)
    rows = data.weight > 0
    x, z, y, subject = data.x[rows], data.z[rows], data.y[rows], data.subject[rows]
    eta = x @ result.beta + (z * result.effects[subject]).sum(1)
    residual = eta + y * np.exp(-eta) - 1 - x @ result.beta
    same = np.equal.outer(subject, subject)
    p = linalg.inv(np.diag(np.exp(-eta)) + same * (z @ result.random_cov @ z.T))
    centred = x[:, 1:] - x[:, 1:].mean(0)
    scale = np.sqrt(np.diag(centred.T @ p @ centred))
    score, size = centred.T @ p @ residual / scale, np.abs(scale * result.beta[1:])
    slope = np.clip((3.7 * 2.5 - size) / 2.7, 0, 2.5)
    np.testing.assert_allclose(
        score[size > 0], (np.sign(result.beta[1:]) * slope)[size > 0], atol=1e-5
    )
    assert np.all(np.abs(score[size == 0]) < 2.5) and abs((p @ residual).sum()) < 1e-5
    # D is at the working model's maximum, and b is the BLUP.
    u = np.eye(60)[subject].T @ ((p @ residual)[:, None] * z)
    score = (u.T @ u - z.T @ p @ z) @ result.random_cov
    np.testing.assert_allclose(score[result.random], 0, atol=1e-4)
    np.testing.assert_allclose(result.effects, u @ result.random_cov, atol=1e-6)


def test_d_is_not_shrunk_by_the_penalty(draws, fit):
    results = [fit(data, 1.0, 1.2) for data in draws]
    sd = [np.sqrt(r.random_cov[1, 1]) for r in results if r.random[1]]
    assert len(sd) >= 10
    assert np.mean(sd) == pytest.approx(SMALL.sd[1], rel=0.15)


def test_a_support_that_flips_is_settled_and_reported(draws, fit):
    results = [fit(data, 2.0, level) for data in draws for level in (0.9, 1.05, 1.4)]
    assert all(succeeded(r.status) and r.change < 1e-8 for r in results)
    assert any(r.status == Status.CYCLE for r in results)


def test_units_do_not_matter(draws, fit):
    data = draws[1]
    x = data.x * np.r_[1, 1e-3, np.ones(10)] + np.r_[0, 0, 1000, 0, 0, 1000, np.zeros(6)]
    before, after = fit(data, 2.5, 1.2), fit(data._replace(x=x, z=x * (data.z != 0)), 2.5, 1.2)
    np.testing.assert_array_equal(after.random, before.random)
    np.testing.assert_allclose(x @ after.beta, data.x @ before.beta, atol=1e-6)


def test_the_source_start_does_not_diverge(draws, fit):
    agreeing = 0
    for data in draws:
        result = mixed.penalised(data, families.poisson(), 1.0, 1.2, start="source")
        usual = fit(data, 1.0, 1.2)
        assert succeeded(result.status)
        # SCAD has local minima, so the two starts may end on different supports.
        if np.array_equal(usual.random, result.random) and np.array_equal(
            usual.fixed, result.fixed
        ):
            agreeing += np.allclose(result.beta, usual.beta, atol=1e-6)
    assert agreeing >= len(draws) / 2


def test_more_columns_than_rows_batched_equals_looped_and_capacity_is_reported(counts):
    def fit(data, level):
        return mixed.penalised(data, families.poisson(), level, 1.2, capacity=mixed.Capacity(8, 4))

    data, levels = counts(2, p=150, q=8, subjects=25, rows=120), np.array([2.5, 3.0, 0.5])
    batched = jax.jit(jax.vmap(fit, (None, 0)))(data, levels)
    assert list(succeeded(batched.status)) == [True, True, False]
    assert batched.status[2] == Status.CAPACITY and batched.fixed[0, 2]
    alone = jax.jit(fit)
    for i in range(2):
        np.testing.assert_allclose(batched.beta[i], alone(data, levels[i]).beta, atol=1e-9)
