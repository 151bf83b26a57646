"""`jglmm.select` and what follows it. Nearly all tests share the bundled example's one program."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jglmm
from jglmm.examples import FORMULA, clinic
from jglmm.mixed import Capacity
from jglmm.tables import fitted, fitting

TRUE_FIXED = ["Intercept", "arm[T.treated]", "baseline", "month", "stress"]


@pytest.fixture(scope="module")
def table():
    return jglmm.example()


@pytest.fixture(scope="module")
def model(table):
    return jglmm.select(FORMULA, table, "poisson")


def redrawn(table, seed, extra=0.0, slope_sd=0.12):
    """The example's covariates with new counts."""
    rng, patient = np.random.default_rng(seed), pd.factorize(table.patient)[0]
    intercept, slope = rng.normal(0, [0.4, slope_sd], (80, 2))[patient].T
    eta = 1.5 + intercept + (slope - 0.08) * table.month + 0.4 * table.baseline + extra
    return table.assign(episodes=rng.poisson(np.exp(eta + 0.2 * table.stress)))


def test_the_example_is_what_its_script_makes(table):
    pd.testing.assert_frame_equal(table, clinic.simulate(), check_dtype=False)


def test_the_true_model_is_found_and_refitted(table, model):
    assert (model.selected_fixed, model.selected_random) == (TRUE_FIXED, ["Intercept", "month"])
    assert (model.converged, model.family, model.diagnostics) == (True, "poisson", {})
    told = "episodes ~ arm + baseline + month + stress + (1 + month | patient)"
    oracle = jglmm.fit(told, table, "poisson")
    assert model.coef == pytest.approx(oracle.coef, abs=1e-5)
    assert model.se == pytest.approx(oracle.se, rel=1e-4)
    assert (model.aic, model.dispersion) == pytest.approx((oracle.aic, 1))
    assert "p-value" not in model.summary().split("Notes")[0]
    assert "p_value" not in model.tidy()
    assert "p_value" in oracle.tidy()


def shuffle_rows(table, rng):
    return table.sample(frac=1, random_state=rng)


def relabel_subjects(table, rng):
    return table.assign(patient=rng.permutation(1000)[pd.factorize(table.patient)[0]])


def reorder_columns(table, rng):
    return table[rng.permutation(table.columns)]


def rescale(table, rng):
    numeric = table.select_dtypes("number").drop(columns="episodes")
    factors = rng.choice([-1, 1], numeric.shape[1]) * 10 ** rng.uniform(-5, 5, numeric.shape[1])
    return table.assign(**numeric * factors)


def shift(table, rng):
    numeric = table.select_dtypes("number").drop(columns="episodes")
    return table.assign(**numeric + rng.uniform(-2000, 2000, numeric.shape[1]))


@pytest.mark.parametrize(
    "change", [shuffle_rows, relabel_subjects, reorder_columns, rescale, shift]
)
def test_the_result_does_not_depend_on_how_the_data_are_written(table, change):
    for seed in range(8):
        # A weak effect, so that the choice is sometimes close.
        original = redrawn(table, seed, 0.07 * table.marker3)
        changed = change(original, np.random.default_rng(seed))
        before, after = (jglmm.select(FORMULA, t, "poisson") for t in (original, changed))
        assert set(after.selected_fixed) == set(before.selected_fixed)
        assert after.selected_random == before.selected_random
        assert after.loglik == pytest.approx(before.loglik, abs=1e-5)
        np.testing.assert_allclose(after.predict(), before.predict()[changed.index], rtol=1e-4)


def test_polars_and_files_give_the_same_model(table, model, tmp_path):
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",")
    for other in (pl.from_pandas(table), tmp_path / "t.csv"):
        assert jglmm.select(FORMULA, other, "poisson").coef == pytest.approx(model.coef)


def test_terms_are_kept_on_request_and_factors_go_whole(table):
    model = jglmm.select(FORMULA, table, "poisson", keep=["site", "age"], keep_random="sleep")
    assert {"site[T.north]", "site[T.south]", "age"} <= set(model.selected_fixed)
    assert "sleep" in model.selected_random
    one_level = jglmm.select(FORMULA, redrawn(table, 0, table.site == "south"), "poisson")
    assert {"site[T.north]", "site[T.south]"} <= set(one_level.selected_fixed)
    with pytest.raises(jglmm.InputError, match="did you mean 'site'"):
        jglmm.select(FORMULA, table, "poisson", keep="sit")


def test_independent_effects_stay_independent(table):
    model = jglmm.select(FORMULA.replace("|", "||"), table, "poisson")
    assert model.selected_random == ["Intercept", "month"]
    assert model.random_cov[0, 1] == 0


def test_one_random_effect_is_refitted_by_quadrature(table):
    data = redrawn(table, 1, slope_sd=0)
    model = jglmm.select(FORMULA, data, "poisson")
    assert (model.method, model.selected_random) == ("agq", ["Intercept"])
    # The marginal likelihood, by brute force on a grid of intercepts.
    b = np.linspace(-8, 8, 2001) * np.sqrt(model.random_cov[0, 0])
    eta = model.predict(effects="zero", scale="link")[:, None] + b
    y = data.episodes.to_numpy()
    rows = y[:, None] * eta - np.exp(eta) - np.cumsum(np.log([1, *range(1, 999)]))[y, None]
    density = np.exp(-(b**2) / (2 * model.random_cov[0, 0]))
    integrals = np.exp(pd.DataFrame(rows).groupby(data.patient).sum()) @ density / density.sum()
    assert model.loglik == pytest.approx(np.log(integrals).sum(), abs=1e-4)


def test_no_random_effect_is_an_answer(table, tmp_path):
    data = table.assign(episodes=np.random.default_rng(0).poisson(np.exp(1 + 0.3 * table.stress)))
    model = jglmm.select(FORMULA, data, "poisson")
    assert (model.selected_random, model.random_cov.shape) == ([], (0, 0))
    assert "Random effects: none" in model.summary()
    model.save(tmp_path / "m.json")
    expected = np.exp(model.coef["Intercept"] + model.coef["stress"] * data.stress)
    np.testing.assert_allclose(jglmm.load(tmp_path / "m.json").predict(data[["stress"]]), expected)


def test_notes_on_the_data(table):
    noise = np.log(np.random.default_rng(0).gamma(2, 1 / 2, len(table)))
    model = jglmm.select(FORMULA, redrawn(table, 0, noise), "poisson")
    assert model.family == "negative_binomial"
    assert model.dispersion == pytest.approx(0.5, abs=0.12)
    assert "overdispersion" in model.diagnostics

    odd = table.assign(marker1=3.0, marker2=32 - 1.8 * table.stress)
    notes = jglmm.select(FORMULA, odd, "poisson").diagnostics
    assert "'marker1'" in notes["constant"]
    assert "'stress' and 'marker2'" in notes["duplicate"]

    level = np.random.default_rng(1).normal(size=80)[pd.factorize(table.patient)[0]]
    mixed_up = redrawn(table, 2, 0.6 * level).assign(marker1=table.marker1 + 2 * level)
    assert "'marker1'" in jglmm.select(FORMULA, mixed_up, "poisson").diagnostics["between"]


def test_a_model_that_outgrows_its_room_is_run_again(table, model, monkeypatch):
    monkeypatch.setattr(fitting, "Capacity", lambda: Capacity(4, 4))
    rooms, run = [], fitted.run

    def cheaply(function, arrays, capacity, **static):
        """Report as the array layer does, but from the one program that is compiled."""
        rooms.append(capacity.fixed)
        result = run(function, arrays, capacity=Capacity(), **static)
        if result.fixed.sum() <= capacity.fixed:
            return result
        return result._replace(status=jglmm.Status.CAPACITY, needed=Capacity(5, 2))

    monkeypatch.setattr(fitted, "run", cheaply)
    assert jglmm.select(FORMULA, table, "poisson").coef == model.coef
    assert rooms == [4, 8]


def test_sample_splitting_and_stability(model):
    tests = model.sample_splitting().set_index("term")
    truth = pd.Series([1.8, -0.6, 0.4, -0.08, 0.2], TRUE_FIXED).reindex(tests.index, fill_value=0)
    assert truth.between(tests.lower, tests.upper).all()
    assert (tests.p_value[truth.abs() > 0.1] < 0.01).all()
    assert (tests.p_value[truth == 0] == 1).all()
    wald = model.tidy().set_index("term")
    assert ((tests.upper - tests.lower)[TRUE_FIXED] > wald.upper - wald.lower).all()

    frequencies = model.stability()
    assert frequencies.frequency[frequencies.selected].min() > 0.7
    assert frequencies.frequency[~frequencies.selected].max() < 0.2


def test_cross_validation_prefers_the_selected_model(table, model):
    folds = model.cross_validate()
    assert (folds.subjects.sum(), folds.rows.sum(), folds.converged.all()) == (80, len(table), True)
    poorer = jglmm.fit(
        "episodes ~ month + (1 + month | patient)", table, "poisson"
    ).cross_validate()
    assert poorer.rows.equals(folds.rows)
    assert poorer.loglik.sum() < folds.loglik.sum() < model.loglik
    assert folds.squared_error.mean() < poorer.squared_error.mean()


def test_plots_show_the_model(model):
    def texts(figure):
        figure.canvas.draw()
        return {artist.get_text() for artist in figure.findobj(lambda a: hasattr(a, "get_text"))}

    for kind in ("coefficients", "paths", "effects", "stability"):
        assert "month" in texts(model.plot(kind))
    quantiles = model.plot("residuals").axes[0].lines[1].get_xydata()
    assert abs(quantiles[:, 0] - quantiles[:, 1]).max() < 0.08
