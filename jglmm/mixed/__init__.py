"""Generalized linear mixed models on arrays: pure functions for `jit`, `vmap` and `grad`."""

from jglmm.mixed.data import Capacity, Data, Terms, make_data
from jglmm.mixed.fit import fit, quadrature_nodes
from jglmm.mixed.fixed_step import fixed_objective, fixed_step
from jglmm.mixed.moments import Moments, known_mean
from jglmm.mixed.nonresponse import Missing
from jglmm.mixed.penalised import Penalised, penalised
from jglmm.mixed.random_step import random_objective, random_step
from jglmm.mixed.refit import Fit
from jglmm.mixed.select import Selection, select
from jglmm.mixed.tuning import Path
from jglmm.mixed.unseen import nodes_needed
from jglmm.mixed.variance import update_covariance, update_dispersion
from jglmm.mixed.working import precision, projection, pseudo_response

__all__ = [
    "Capacity",
    "Data",
    "Fit",
    "Missing",
    "Moments",
    "Path",
    "Penalised",
    "Selection",
    "Terms",
    "fit",
    "fixed_objective",
    "fixed_step",
    "known_mean",
    "make_data",
    "nodes_needed",
    "penalised",
    "precision",
    "projection",
    "pseudo_response",
    "quadrature_nodes",
    "random_objective",
    "random_step",
    "select",
    "update_covariance",
    "update_dispersion",
]
