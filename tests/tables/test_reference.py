"""A few of the comparisons with R that experiments/reference_fits.py makes."""

import pytest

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
