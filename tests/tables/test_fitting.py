"""`jglmm.fit` and its `Model`, mostly on a linear mixed model, where dense formulas are exact."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import jglmm
from jglmm import InputError, JglmmWarning

FORMULA = "y ~ t + arm + offset(o) + (1 + t | id)"
COUNTS = "episodes ~ month + stress + (1 + month | patient)"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    subject, t, o = np.repeat(np.arange(30), 6), rng.normal(size=180), rng.normal(size=180)
    b = rng.normal(0, [1, 0.6], (30, 2))[subject]
    y = 2 + b[:, 0] + (0.5 + b[:, 1]) * t + subject % 2 + o + rng.normal(0, 0.7, 180)
    arm = np.where(subject % 2, "b", "a")
    return pd.DataFrame({"id": subject, "y": y, "t": t, "o": o, "arm": arm})


@pytest.fixture(scope="module")
def model(table):
    return jglmm.fit(FORMULA, table, "gaussian")


@pytest.fixture(scope="module")
def dense(table, model):
    """X, Z for all subjects, var(b) and var(y)."""
    x = np.column_stack([np.ones(180), table.t, table.arm == "b"])
    z = linalg.block_diag(*x[:, :2].reshape(30, 6, 2))
    g = np.kron(np.eye(30), model.random_cov)
    return x, z, g, z @ g @ z.T + model.dispersion * np.eye(180)


def test_estimates_effects_and_criteria(table, model, dense):
    x, z, g, v = dense
    y, inverse = (table.y - table.o).to_numpy(), np.linalg.inv(v)
    bread = np.linalg.inv(x.T @ inverse @ x)
    beta = bread @ x.T @ inverse @ y
    np.testing.assert_allclose(list(model.coef.values()), beta, atol=1e-6)
    loglik = stats.multivariate_normal(x @ beta, v).logpdf(y)
    assert (model.aic, model.bic) == pytest.approx(-2 * loglik + 7 * np.array([2, np.log(180)]))
    effects = model.random_effects()
    assert effects.loc[3, ["subject", "term"]].tolist() == ["1", "t"]
    np.testing.assert_allclose(effects.estimate, g @ z.T @ inverse @ (y - x @ beta), atol=1e-5)
    np.testing.assert_allclose(effects.variance, np.diag(g - g @ z.T @ inverse @ z @ g), atol=1e-7)
    scores = (x * (inverse @ (y - x @ beta))[:, None]).reshape(30, 6, 3).sum(1)
    sandwich = np.sqrt(np.diag(bread @ scores.T @ scores @ bread))
    np.testing.assert_allclose(model.tidy(robust=True).se, sandwich, rtol=0.1)
    tidy = model.tidy(level=0.9)
    np.testing.assert_allclose(tidy.p_value, 2 * stats.norm.sf(abs(tidy.estimate) / tidy.se))
    np.testing.assert_allclose(tidy.upper, stats.norm(tidy.estimate, tidy.se).ppf(0.95))


def test_prediction_intervals_match_the_mixed_model_equations(table, model, dense):
    x, z, g, _ = dense
    both = np.hstack([x, z])
    prior = linalg.block_diag(np.zeros((3, 3)), np.linalg.inv(g))
    inverse = np.linalg.inv(both.T @ both / model.dispersion + prior)
    estimate = both @ inverse @ both.T @ (table.y - table.o) / model.dispersion + table.o
    fixed = np.diag(x @ model.coef_cov @ x.T)
    variances = {
        "known": np.diag(both @ inverse @ both.T),
        "zero": fixed,
        "average": fixed,
        "new": fixed + np.diag(z @ g @ z.T),
    }
    for effects, variance in variances.items():
        found = model.predict_interval(table, effects)
        np.testing.assert_allclose((found.upper - found.lower) / 3.92, np.sqrt(variance), rtol=5e-3)
    np.testing.assert_allclose(model.predict(table), estimate, atol=1e-5)
    np.testing.assert_allclose(model.residuals("response"), table.y - estimate, atol=1e-5)
    np.testing.assert_allclose(
        model.residuals() * model.dispersion**0.5, table.y - estimate, atol=1e-5
    )


def test_prediction_on_awkward_tables(table, model):
    new = table.head(3).assign(id=["0", "stranger", "0"], t=[1, 1, np.nan]).drop(columns="y")
    with pytest.warns(JglmmWarning) as caught:
        found = model.predict_interval(new)
    assert ["1 rows miss 't'" in str(caught[0].message), "stranger" in str(caught[1].message)] == [
        1,
        1,
    ]
    as_new = model.predict_interval(new.head(2).drop(columns="id"), "new")
    np.testing.assert_allclose(found.iloc[1], as_new.iloc[1])
    assert abs(found.estimate[0] - as_new.estimate[0]) > 0.01
    assert found.iloc[2].isna().all()
    with pytest.raises(InputError, match="no column 'id'"):
        model.predict(new.drop(columns="id"))
    with pytest.raises(InputError, match="'arm' has the level 'c'"):
        model.predict(table.assign(arm="c"))


def test_simulation_has_the_models_moments(table, model, dense):
    draws = model.simulate(4000, seed=1)[:, :12]
    np.testing.assert_allclose(draws.mean(0), model.predict(effects="zero")[:12], atol=0.12)
    np.testing.assert_allclose(np.cov(draws.T), dense[3][:12, :12], atol=0.15, rtol=0.1)


def test_cross_validation_scores_held_out_subjects(table, model):
    folds = model.cross_validate(folds=30)
    rest = jglmm.fit(FORMULA, table[table.id != 4], "gaussian")
    held = table[table.id == 4]
    z, mean = np.column_stack([np.ones(6), held.t]), rest.predict(held, "zero")
    law = stats.multivariate_normal(mean, z @ rest.random_cov @ z.T + rest.dispersion * np.eye(6))
    (fold,) = np.flatnonzero(np.isclose(folds.loglik, law.logpdf(held.y), atol=1e-4))
    assert folds.squared_error[fold] == pytest.approx(np.mean((held.y - mean) ** 2), rel=1e-4)


def test_weights_count_rows_and_subjects(table):
    def loglik(data, **options):
        return jglmm.fit(FORMULA, data, "gaussian", **options).loglik

    first = table.id < 5
    weighted = table.assign(w=1 + first)
    assert loglik(weighted, weights="w") == pytest.approx(loglik(pd.concat([table, table[first]])))
    twins = pd.concat([table, table[first].assign(id=table.id + 100)])
    assert loglik(weighted, subject_weights="w") == pytest.approx(loglik(twins))


def test_bars_and_intercepts(table):
    double = jglmm.fit("y ~ 0 + arm + t + (1 + t || id)", table, "gaussian")
    split = jglmm.fit("y ~ arm + t + (1 | id) + (0 + t | id)", table, "gaussian")
    assert double.selected_fixed == ["arm[a]", "arm[b]", "t"]
    assert (double.random_cov[0, 1], double.n_parameters) == (0, 6)
    assert double.loglik == pytest.approx(split.loglik)
    assert double.coef["arm[a]"] == pytest.approx(split.coef["Intercept"], abs=1e-5)


def test_three_ways_to_write_binomial_trials(table):
    trials = 3 + table.index % 4
    k = np.random.default_rng(0).binomial(trials, 1 / (1 + np.exp(2 - table.y)))
    data = table.assign(k=k, n=trials, share=k / trials)
    pair = jglmm.fit("cbind(k, n - k) ~ t + (1 | id)", data, "binomial")
    for response in ("share", "k / n"):
        same = jglmm.fit(f"{response} ~ t + (1 | id)", data, "binomial", weights="n")
        assert same.loglik == pytest.approx(pair.loglik)


def test_dropped_rows_are_counted_and_keep_their_place(table):
    gaps = table.assign(t=table.t.mask(table.index < 2), arm=table.arm.mask(table.index % 90 == 1))
    with pytest.warns(JglmmWarning, match="3 of 180 rows.*'t' in 2, 'arm' in 2") as caught:
        model = jglmm.fit(FORMULA, gaps.assign(unused=np.nan), "gaussian")
    assert caught[0].filename == __file__
    assert (model.n_rows, model.n_dropped) == (177, 3)
    assert np.flatnonzero(np.isnan(model.residuals())).tolist() == [0, 1, 91]


def test_dependent_columns_are_left_out_by_name(table, model):
    wide = table.assign(one=5.0, twice=2 * table.t + 1, zero=0.0)
    with pytest.warns(JglmmWarning, match="'one', 'twice', 'zero'"):
        found = jglmm.fit(f"{FORMULA} + one + twice + zero", wide, "gaussian")
    assert found.coef == pytest.approx(model.coef)
    np.testing.assert_allclose(found.predict(wide), model.predict(table))


def test_notes_on_a_linear_model(table, model):
    assert model.diagnostics == {}
    level = table.groupby("id").y.transform("mean")
    notes = jglmm.fit(FORMULA, table.assign(t=table.t - 2 * level), "gaussian").diagnostics
    assert "'t'" in notes["between"]
    alike = table.assign(y=table.y - level + table.o.groupby(table.id).transform("mean"))
    few = jglmm.fit(FORMULA, alike[table.id < 8], "gaussian")
    assert few.converged
    assert {"singular", "few_subjects"} <= set(few.diagnostics)


def test_notes_on_counts():
    table = jglmm.example()
    assert jglmm.fit(COUNTS, table, "poisson").diagnostics == {}
    noisy = table.episodes * np.random.default_rng(0).integers(0, 4, len(table))
    assert (
        "overdispersion" in jglmm.fit(COUNTS, table.assign(episodes=noisy), "poisson").diagnostics
    )
    none = table.assign(never=(table.episodes == 0) & (table.index % 2 == 0))
    with pytest.warns(JglmmWarning, match="Separation: 'never' predicts"):
        assert not jglmm.fit(f"{COUNTS} + never", none, "poisson").converged


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ t", {}, "a random term"),
        (FORMULA, {"family": "poisson"}, "'y' must hold whole numbers.*row 1 has"),
        (FORMULA, {"family": "gamma"}, "'y' must hold numbers above 0"),
        ("arm ~ t + (1 | id)", {"family": "binomial"}, "I\\(arm == 'b'\\)"),
        ("cbind(id, id) ~ t + (1 | arm)", {"family": "poisson"}, "cbind"),
        ("I(0 * y) ~ t + (1 | id)", {}, "same in every row"),
        ("y ~ t + (1 | o)", {}, "every row has its own 'o'"),
        (FORMULA, {"family": "weibull"}, "unknown family"),
        (FORMULA, {"link": "logit"}, "no link"),
        (FORMULA, {"method": "reml"}, "method must be"),
        (FORMULA, {"method": "pql", "nodes": 3}, "nodes"),
        (FORMULA, {"dispersion": -1}, "above zero"),
        (FORMULA, {"weights": "t"}, "must not be negative"),
        ("y ~ (1 | arm)", {"subject_weights": "id"}, "same in all rows of a subject"),
        ("y ~ (factor(id):t + factor(id) | arm)", {}, "more than the limit of 32"),
    ],
)
def test_bad_input_is_named(table, formula, options, message):
    with pytest.raises(InputError, match=message):
        jglmm.fit(formula, table, **{"family": "gaussian"} | options)


def test_names_stay_text_in_the_notebook_view_and_in_plots(table):
    name = "<b>$\\nope$"
    model = jglmm.fit(f"y ~ `{name}` + (1 + t | id)", table.assign(**{name: table.t}), "gaussian")
    assert "<b>" not in model._repr_html_()
    assert "&lt;b&gt;" in model._repr_html_()
    model.plot().canvas.draw()


def test_a_loaded_model_predicts_identically_in_a_new_process(table, tmp_path):
    formula = "y ~ poly(t, 2) + arm + offset(scale(o)) + (1 + t | id)"
    model = jglmm.fit(formula, table, "gaussian")
    model.save(tmp_path / "m.json")
    table.head(9).to_parquet(tmp_path / "new.parquet")
    code = (
        "import jax, jglmm; m = jglmm.load('m.json');"
        "print(m.predict_interval('new.parquet').to_numpy().tolist());"
        "assert not jax.config.jax_enable_x64"
    )
    out = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert json.loads(out) == model.predict_interval(table.head(9)).to_numpy().tolist()
    loaded = jglmm.load(tmp_path / "m.json")
    assert loaded.summary() == model.summary()
    with pytest.raises(InputError, match="needs the data"):
        loaded.residuals()


def test_loading_runs_no_code_and_refuses_other_files(table, model, tmp_path):
    path = tmp_path / "m.json"
    model.save(path)
    content = json.loads(path.read_text())
    expression = {"expression": f"open('{tmp_path / 'ran'}', 'w')"}
    for text, message in (
        (json.dumps(content | {"offsets": [expression]}), "cannot call open"),
        (json.dumps(content | {"version": 2}), "version 2"),
        (json.dumps(content | {"subjects": ["0"]}), "not a saved jglmm model"),
        ("id,y\n", "not a saved jglmm model"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            jglmm.load(path).predict(table)
    assert not (tmp_path / "ran").exists()
