import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from jglmm import el
from jglmm.numerics.status import Status

N, Q = 60, 3
ONES = np.ones(N)


def sample(seed):
    rng = np.random.default_rng(seed)
    return (rng.exponential(size=(N, Q)) - 0.9) @ rng.normal(size=(Q, Q))


def inside_hull(rows):
    """By linear programming: can every probability be positive?"""
    equalities = np.vstack([rows.T, ONES])
    return optimize.linprog(0 * ONES, None, None, equalities, [0, 0, 0, 1], (1e-7, 1)).success


@pytest.mark.parametrize("seed", range(25))
def test_the_solution_is_optimal_or_zero_is_outside_the_hull(seed):
    rows = sample(seed) + seed / 15 * np.random.default_rng(seed).normal(size=Q)
    solution = jax.device_get(el.solve(rows, ONES))
    if not inside_hull(rows):
        assert (solution.status, solution.statistic) == (Status.INFEASIBLE, np.inf)
        return
    p = solution.weights
    assert solution.status == Status.CONVERGED
    np.testing.assert_allclose([p.sum(), *(p @ rows)], [1, 0, 0, 0], atol=1e-9)
    np.testing.assert_allclose(N * p * (1 + rows @ solution.multiplier), 1, rtol=1e-9)
    np.testing.assert_allclose(solution.statistic, -2 * np.log(N * p).sum(), rtol=1e-9)


def test_bad_rows_get_a_status():
    rows = sample(0)
    on_a_face = np.column_stack([rows[:, 0] > 0, rows[:, 1:]])
    for bad, weight, status in [
        (on_a_face, ONES, Status.INFEASIBLE),
        (on_a_face @ sample(1)[:Q], ONES, Status.INFEASIBLE),
        (rows[:, [0, 1, 0]], ONES, Status.COLLINEAR),
        (rows * [1, 1, 0], ONES, Status.COLLINEAR),
        (rows * [1, 1, np.nan], ONES, Status.NON_FINITE),
        (rows, np.r_[-1, ONES[1:]], Status.NON_FINITE),
    ]:
        solution = jax.device_get(el.solve(bad, weight))
        assert solution.status == status
        assert np.isinf(solution.statistic) == (status == Status.INFEASIBLE)
        assert np.isfinite(solution.multiplier).all()


def test_wrong_shapes_and_float32_are_refused():
    with pytest.raises(ValueError, match=r"shape \(n, q\)"):
        el.solve(ONES)
    with pytest.raises(ValueError, match="weight has shape"):
        el.solve(sample(0), ONES[1:])
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="float64"):
        el.solve(sample(0))


def test_weights_count_rows_and_units_do_not_matter():
    rows, counts = sample(1), np.repeat([2, 1, 0], N // 3)
    expected = el.solve(np.repeat(rows, counts, axis=0), ONES).statistic
    padded = np.where(counts[:, None] > 0, rows, np.nan) * [1e-9, 1, 1e9]
    np.testing.assert_allclose(el.solve(padded, 1.0 * counts).statistic, expected, rtol=1e-10)


def test_the_adjusted_ratio_is_that_of_one_more_row_from_any_start():
    rows = sample(2) + 50
    adjusted = el.solve(rows[1:], start=np.full(Q, -3.0), adjusted=True)
    added = el.solve(np.vstack([rows[1:], -np.log(N - 1) / 2 * rows[1:].mean(axis=0)]), ONES)
    assert adjusted.status == Status.CONVERGED
    np.testing.assert_allclose(adjusted.statistic, added.statistic, rtol=1e-10)


def test_derivatives_hold_in_a_batch_with_failed_replicates():
    batch = np.stack([sample(0), sample(1), sample(2) + 50, sample(3) * np.nan])

    def total(at):
        solutions = jax.vmap(lambda rows: el.solve(rows - at[0], jnp.linspace(1, at[1], N)))(batch)
        return jnp.where(solutions.status == 0, solutions.statistic, 0.0).sum()

    @jax.jit
    def derivatives(at):
        return total(at), jax.grad(total)(at), jax.hessian(total)(at)

    at, h = np.array([0.02, 2.0]), 1e-5
    _, gradient, hessian = jax.device_get(derivatives(at))
    for j, step in enumerate(h * np.eye(2)):
        up, down = jax.device_get((derivatives(at + step), derivatives(at - step)))
        np.testing.assert_allclose(gradient[j], (up[0] - down[0]) / (2 * h), rtol=1e-6)
        np.testing.assert_allclose(hessian[j], (up[1] - down[1]) / (2 * h), rtol=1e-6)
