"""Empirical likelihood for any estimating function written in JAX."""

from jglmm.el.lagrange import Solution, solve
from jglmm.el.maximum import Fit, fit
from jglmm.el.profile import Interval, Test, critical_value, interval, test

__all__ = [
    "Fit",
    "Interval",
    "Solution",
    "Test",
    "critical_value",
    "fit",
    "interval",
    "solve",
    "test",
]
