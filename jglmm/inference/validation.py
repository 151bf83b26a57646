"""Cross-validation by subject: how well a procedure predicts subjects that it has not seen."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jglmm import mixed
from jglmm.families import Family
from jglmm.inference.prediction import predict, root
from jglmm.inference.subsets import deal, only, searched_family, selected_columns
from jglmm.mixed import Data, Fit, Terms
from jglmm.mixed.candidates import prepare
from jglmm.mixed.likelihood import Parameters, evaluate, find_modes, reach


class Validation(NamedTuple):
    """One value for each fold, from its held-out subjects."""

    subjects: Array
    rows: Array  # weighted
    loglik: Array  # their marginal log-likelihood by Laplace's method; NaN for a quasi-likelihood
    squared_error: Array  # the mean over their rows, of y / trials about the population mean
    status: Array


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
    key: Array,
    data: Data,
    family: Family,
    terms: Terms = Terms(),
    *,
    folds: int = 10,
    select: bool = True,
    batch: int | None = None,
    **options: Any,
) -> Validation:
    """Repeat `mixed.select`, or else `mixed.fit`, without each fold. `options` go to it."""
    law = searched_family(data, family, options) if select else family

    def leave_out(members: Array) -> Validation:
        training, held_out = only(data, ~members), only(data, members)
        if select:
            chosen = mixed.select(training, family, terms, **options)
            fit, held_out = chosen.fit, selected_columns(held_out, chosen)
        else:
            fit = mixed.fit(training, family, terms, **options)
        effects = "zero" if law.link.name == "inverse" else "average"
        error = data.y / data.response.size - predict(held_out, law, fit, effects=effects).estimate
        weight = held_out.row_weight
        squared_error = weight @ jnp.where(weight > 0, error**2, 0.0) / weight.sum()
        loglik = marginal_loglik(held_out, law, fit)
        return Validation(members.sum(), weight.sum(), loglik, squared_error, fit.status)

    return lax.map(leave_out, deal(key, data, folds), batch_size=batch)
