"""Empirical likelihood for any estimating function written in JAX."""

from jglmm.el.lagrange import Solution, solve

__all__ = ["Solution", "solve"]
