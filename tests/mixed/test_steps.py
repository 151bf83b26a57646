"""Equations (3) to (8) against dense NumPy, with p > N, q > m_i and a singular D."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import linalg, optimize

from jglmm import families, mixed, penalties

SLOPES = {  # written out apart from the package's
    "lasso": lambda t, level: level + 0 * t,
    "scad": lambda t, level: np.where(t <= level, level, np.maximum(3.7 * level - t, 0) / 2.7),
}
SUBJECTS, ROWS, P, Q = 12, 48, 60, 6


@pytest.fixture(scope="module")
def case(counts):
    rng = np.random.default_rng(0)
    data = counts(0, P, Q, SUBJECTS, ROWS)
    data = data._replace(
        weight=rng.integers(1, 3, ROWS) * 1.0, subject_weight=rng.uniform(0.5, 2, SUBJECTS)
    )
    y, x, z, subject, omega, weight, offset = (np.asarray(field) for field in data[:7])
    eta, alpha = np.log(y + 0.5) + 0.2 * rng.standard_normal(ROWS), 0.1
    factor = np.zeros((Q, Q))
    factor[:3, :2] = [[0.6, 0], [0.1, 0.5], [0.2, 0.2]]
    mu = np.exp(eta)
    w = weight * mu**2 / (mu + alpha * mu**2)
    big_z = (np.eye(SUBJECTS)[subject][:, :, None] * z[:, None]).reshape(ROWS, -1)
    v = np.diag(1 / w) + big_z @ np.kron(np.eye(SUBJECTS), factor @ factor.T) @ big_z.T
    chosen, ww = x[:, :3], np.diag(omega[subject] * w)
    working = mixed.pseudo_response(data, families.negative_binomial(), eta, alpha)
    return SimpleNamespace(
        data=data, x=x, z=z, big_z=big_z, omega=omega, w=w, ww=ww, factor=factor, working=working,
        response=eta - offset + (y - mu) / mu,
        dense_p=omega[subject][:, None] * np.linalg.inv(v),
        dense_q=ww - ww @ chosen @ np.linalg.solve(chosen.T @ ww @ chosen, chosen.T @ ww),
        p=mixed.precision(data, working.weight, factor),
        q=mixed.projection(data, working.weight, chosen),
    )  # fmt: skip


def test_pseudo_response_and_its_matrices(case):
    np.testing.assert_allclose(case.working.response, case.response)
    np.testing.assert_allclose(case.working.weight, case.w)
    gram, q = jax.jit(lambda: (case.p.gram(), jax.vmap(case.q.times)(np.eye(ROWS))))()
    np.testing.assert_allclose(gram, case.x.T @ case.dense_p @ case.x, atol=1e-9)
    np.testing.assert_allclose(q, case.dense_q, atol=1e-7)


def test_rows_taken_in_blocks_give_the_same_sums(case, monkeypatch):
    monkeypatch.setattr("jglmm.mixed.data.MANY_ROWS", 10)
    monkeypatch.setattr("jglmm.mixed.data._BLOCKS", 5)
    np.testing.assert_allclose(jax.jit(case.p.gram)(), case.x.T @ case.dense_p @ case.x, atol=1e-9)


@pytest.mark.parametrize("name", SLOPES)
def test_fixed_step_is_optimal(case, name):
    penalty, level = penalties.get(name), 1.2
    solution = mixed.fixed_step(case.working, case.p, penalty, level, working_set=24)
    beta, scale = np.asarray(solution.value), np.sqrt(np.diag(case.x.T @ case.dense_p @ case.x))
    residual, size = case.response - case.x @ beta, np.abs(scale * beta)
    score, active = case.x.T @ case.dense_p @ residual / scale, beta != 0
    assert 2 < active.sum() < 24
    assert solution.residual < 1e-9
    pull = np.sign(beta) * SLOPES[name](size, level)
    np.testing.assert_allclose(score[active], pull[active], atol=1e-8)
    assert np.all(np.abs(score[~active]) <= level)
    dense = residual @ case.dense_p @ residual / 2 + penalty.value(size, level).sum()
    assert mixed.fixed_objective(beta, case.working, case.p, penalty, level) == pytest.approx(dense)


def test_fixed_step_matches_coordinate_descent(case):
    gram, linear = case.x.T @ case.dense_p @ case.x, case.x.T @ case.dense_p @ case.response
    beta = np.zeros(P)
    for j in np.tile(np.arange(P), 500):
        alone = linear[j] - gram[j] @ beta + gram[j, j] * beta[j]
        beta[j] = np.sign(alone) * max(abs(alone) - 1.2 * gram[j, j] ** 0.5, 0) / gram[j, j]
    solution = mixed.fixed_step(case.working, case.p, penalties.lasso(), 1.2, working_set=24)
    np.testing.assert_allclose(solution.value, beta, atol=1e-8)


@pytest.mark.parametrize("name", SLOPES)
def test_random_step_is_optimal(case, name):
    penalty, level, d = penalties.get(name), 0.6, case.factor @ case.factor.T
    solution = mixed.random_step(case.data, case.working, case.q, d, penalty, level)
    b, n = np.asarray(solution.value), case.omega.sum()
    scale = np.sqrt(np.diag(case.z.T @ case.ww @ case.z) / n)
    ridge = np.outer(scale, scale) * linalg.pinvh(d * np.outer(scale, scale), atol=1e-9)
    residual, size = case.response - case.big_z @ b.ravel(), scale * np.sqrt(case.omega @ b**2 / n)
    score = (case.big_z.T @ case.dense_q @ residual).reshape(b.shape) / case.omega[:, None]
    score, active = (score - b @ ridge) / scale, size > 0
    assert 0 < active.sum() < Q
    pull = SLOPES[name](size, level)[active] * (scale * b)[:, active] / size[active]
    np.testing.assert_allclose(score[:, active], pull, atol=1e-5)
    assert np.all(np.sqrt(case.omega @ score[:, ~active] ** 2 / n) <= level)
    dense = residual @ case.dense_q @ residual / 2 + case.omega @ np.sum(b @ ridge * b, 1) / 2
    ours = mixed.random_objective(b, case.data, case.working, case.q, d, penalty, level)
    assert ours == pytest.approx(dense + n * penalty.value(size, level).sum())


def test_updates_reach_the_maximum_of_the_dense_likelihood(counts):
    data = counts(1, 3, 2, 15, 75)
    data = data._replace(y=np.log(data.y + 1.0) - 1.2, offset=0 * data.offset)
    y, z, same = data.y, np.asarray(data.z), np.equal.outer(data.subject, data.subject)

    def deviance(theta):
        loaded = z @ np.array([[theta[0], 0], theta[1:3]])
        v = np.exp(theta[3]) * np.eye(len(y)) + same * (loaded @ loaded.T)
        return np.linalg.slogdet(v)[1] + y @ np.linalg.solve(v, y)

    best = optimize.minimize(deviance, [0.5, 0, 0.5, -1]).x
    root = np.array([[best[0], 0], best[1:3]])

    def update(_, state):
        p = mixed.precision(data, data.weight / state[1], state[0])
        p = mixed.update_covariance(p, p.totals(y), np.ones((2, 2), bool))
        residual = p.times(y) / p.weight
        return p.factor, mixed.update_dispersion(p, families.gaussian(), y, state[1], residual)

    factor, phi = jax.lax.fori_loop(0, 100, update, (np.eye(2), 1.0))
    np.testing.assert_allclose(factor @ factor.T, root @ root.T, atol=1e-5)
    assert phi == pytest.approx(np.exp(best[3]), rel=1e-4)
