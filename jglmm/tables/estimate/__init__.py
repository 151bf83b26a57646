"""`jglmm.estimate`: from a formula and a table to a named estimate, with responses missing."""

from jglmm.tables.estimate.fitting import estimate
from jglmm.tables.estimate.result import Estimate, Sensitivity

__all__ = ["Estimate", "Sensitivity", "estimate"]
