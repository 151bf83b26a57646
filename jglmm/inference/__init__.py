"""What follows a fit or a selection, on arrays: pure functions for `jit` and `vmap`."""

from jglmm.inference.checks import Checks, check
from jglmm.inference.prediction import Prediction, effect_slopes, predict
from jglmm.inference.simulation import quantile_residuals, residuals, simulate
from jglmm.inference.splitting import Splitting, sample_splitting
from jglmm.inference.stability import Stability, stability
from jglmm.inference.subsets import folds, halves, on_subsets
from jglmm.inference.validation import Validation, cross_validate

__all__ = [
    "Checks",
    "Prediction",
    "Splitting",
    "Stability",
    "Validation",
    "check",
    "cross_validate",
    "effect_slopes",
    "folds",
    "halves",
    "on_subsets",
    "predict",
    "quantile_residuals",
    "residuals",
    "sample_splitting",
    "simulate",
    "stability",
]
