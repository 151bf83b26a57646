"""Estimating equations with responses missing not at random."""

from jglmm.missing.analyses import Bootstrap, bootstrap, profile, sensitivity, tipping_point
from jglmm.missing.data import Data, make_data
from jglmm.missing.empirical import Kernel, Residual
from jglmm.missing.estimator import (
    Estimate,
    complete_cases,
    estimate,
    kernel_tilting,
    missing_at_random,
)
from jglmm.missing.laws import Binomial, Gamma, Law, Normal, Poisson
from jglmm.missing.response import Calibration, calibrate, calibration_rows
from jglmm.missing.sampling import LOGNORMAL, Density, Sampling
from jglmm.missing.targets import Mean, Moments, Quantile, Regression, Target

__all__ = [
    "LOGNORMAL",
    "Binomial",
    "Bootstrap",
    "Calibration",
    "Data",
    "Density",
    "Estimate",
    "Gamma",
    "Kernel",
    "Law",
    "Mean",
    "Moments",
    "Normal",
    "Poisson",
    "Quantile",
    "Regression",
    "Residual",
    "Sampling",
    "Target",
    "bootstrap",
    "calibrate",
    "calibration_rows",
    "complete_cases",
    "estimate",
    "kernel_tilting",
    "make_data",
    "missing_at_random",
    "profile",
    "sensitivity",
    "tipping_point",
]
