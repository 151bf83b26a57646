"""Cross-validation by subject: how well a procedure predicts subjects that it has not seen."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jglmm.families import Family
from jglmm.inference.prediction import predict, root
from jglmm.inference.subsets import only, present, selected_columns
from jglmm.mixed import Data, Fit, Selection, Terms
from jglmm.mixed.candidates import prepare
from jglmm.mixed.likelihood import Parameters, evaluate, find_modes, reach


class Validation(NamedTuple):
    """One value for each fold, from its held-out subjects."""

    subjects: Array
    rows: Array  # weighted
    loglik: Array  # their marginal log-likelihood by Laplace's method; NaN for a quasi-likelihood
    squared_error: Array  # the mean over their rows, of y / trials about the population mean


def marginal_loglik(data: Data, family: Family, fit: Fit) -> Array:
    """The Laplace log-likelihood of any data at a fit's parameters."""
    if family.constant is None:
        return jnp.full((), jnp.nan)
    parameters = Parameters(fit.beta, root(fit.random_cov), fit.dispersion)
    reaches = reach(data, prepare(data, family, Terms()).unit)
    modes = find_modes(data, family, parameters, jnp.zeros_like(fit.effects), reaches, 1e-7)
    constant = jnp.sum(data.row_weight * family.constant(data.response))
    return evaluate(data, family, parameters, modes).loglik + constant


def cross_validate(
    data: Data, family: Family, subsets: Array, trained: Fit | Selection, batch: int | None = None
) -> Validation:
    """Score each of the stacked fits or selections on the subjects outside its subset.

    If a selection allowed for overdispersion, pass `families.overdispersed(family)`.
    """

    def score(inputs: tuple[Array, Any]) -> Validation:
        members, result = inputs
        fit, others = result, only(data, ~members)
        if isinstance(result, Selection):
            fit, others = result.fit, selected_columns(others, result)
        effects = "zero" if family.link.name == "inverse" else "average"
        error = data.y / data.response.size - predict(others, family, fit, effects=effects).estimate
        weight = others.row_weight
        squared_error = weight @ jnp.where(weight > 0, error**2, 0.0) / weight.sum()
        loglik = marginal_loglik(others, family, fit)
        return Validation(present(others).sum(), weight.sum(), loglik, squared_error)

    return lax.map(score, (subsets, trained), batch_size=batch)
