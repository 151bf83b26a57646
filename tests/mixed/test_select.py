"""Tuned selection in the array layer."""

from dataclasses import replace

import chex
import jax
import numpy as np
import pytest
from scipy.special import expit

from experiments import traps
from jglmm import families, mixed, penalties
from jglmm.numerics.status import Status, succeeded

DESIGN = traps.COUNTS
SELECT = traps.selector("poisson", DESIGN.capacity)


def test_batched_equals_looped_and_a_failed_replicate_harms_no_other():
    draws = [traps.draw(DESIGN, np.random.default_rng(seed)) for seed in range(3)]
    draws[2].y[0] = np.nan
    batch = jax.tree.map(lambda *fields: np.stack(fields), *draws)
    batched = jax.jit(jax.vmap(SELECT.__wrapped__))(batch)
    assert batched.status[2] == Status.NON_FINITE
    for i in range(2):
        alone = SELECT(draws[i])
        chex.assert_trees_all_equal(
            (batched.fixed[i], batched.random[i]), (alone.fixed, alone.random)
        )
        np.testing.assert_allclose(batched.beta[i], alone.beta, atol=1e-8)
        np.testing.assert_allclose(batched.se[i], alone.se, atol=1e-8)


def test_the_paths_hold_the_chosen_model():
    result = jax.device_get(SELECT(traps.draw(DESIGN, np.random.default_rng(0))))
    for path, selected in ((result.fixed_path, result.fixed), (result.random_path, result.random)):
        assert np.all(np.diff(path.level) <= 0) and path.criterion[path.chosen] == 0
        assert set(path.index[path.size[path.chosen] != 0]) == set(np.flatnonzero(selected))


@pytest.mark.parametrize(
    "truth", [{"beta": dict.fromkeys(range(22), 0.15)}, {"sd": dict.fromkeys(range(0, 12, 2), 0.5)}]
)
def test_a_model_too_large_for_the_capacity_is_reported(truth):
    result = SELECT(traps.draw(replace(DESIGN, **truth), np.random.default_rng(0)))
    assert result.status == Status.CAPACITY
    assert result.needed.fixed > 16 or result.needed.random > 5


def test_the_group_step_alone_with_factors_whole_and_terms_forced():
    term, forced = np.arange(51), np.arange(51) == 40
    term[[8, 20, 21]] = 8
    terms = mixed.Terms(fixed_term=term, fixed_forced=forced)
    options = {"random_step": "group", "polish": False, "penalty": penalties.mcp(), "method": None}
    select = jax.jit(lambda data: mixed.select(data, families.poisson(), terms, **options))
    result = select(traps.draw(DESIGN, np.random.default_rng(0)))
    assert succeeded(result.status) and result.change < 1e-3
    assert set(np.flatnonzero(result.fixed)) == {0, 1, 2, 5, 8, 20, 21, 40}
    assert set(np.flatnonzero(result.random)) == {0, 1, 2}


def test_overdispersed_trials_buy_no_false_effects():
    select = jax.jit(lambda data: mixed.select(data, families.binomial(), method=None))
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    exact = 0
    for _ in range(5):
        x = np.column_stack([np.ones(240), rng.standard_normal((240, 7))])
        mu = expit(0.6 * x[:, 1] + 0.7 * rng.standard_normal(40)[subject])
        y = rng.binomial(30, rng.beta(8 * mu, 8 * (1 - mu)))
        result = select(mixed.make_data(y, x, x[:, :4], subject, trials=30))
        assert result.overdispersed and succeeded(result.status)
        exact += result.fixed.sum() == 2 and result.fixed[1] and result.random.sum() == 1
    assert exact >= 4
