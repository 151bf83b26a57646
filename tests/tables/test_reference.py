"""Real data: a few of the runs of reference_fits.py and false_picks.py in experiments/."""

import pytest

from experiments.false_picks import with_noise
from experiments.reference_fits import compare


@pytest.mark.parametrize(
    ("model", "fit"),
    [
        ("cbpp_logit", "glmer_laplace"),
        ("cbpp_offset", "glmer_agq25"),
        ("epil_offset", "glmer_agq25"),
        ("epil_poisson", "pql"),
        ("sleep_slope", "lmer_ml"),
        ("sleep_slope_diag", "lmer_ml"),
    ],
)
def test_fit_matches_r(shared, model, fit):
    ((_, matches, errors),) = compare(shared / "reference/glmm", [model], [fit])
    assert matches, errors


@pytest.mark.parametrize(
    ("name", "columns"), [("epil", 200), ("toenail", 50), ("contraception", 50), ("basal", 50)]
)
def test_selection_on_real_data_among_noise(shared, name, columns):
    folder = shared / "reference/glmm"
    converged, noise, kept = with_noise(folder, name, 15, columns, method="laplace")
    assert converged == kept == 1
    assert noise <= 0.2
