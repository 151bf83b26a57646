"""Score statistics for two common faults of a fitted model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jglmm.families import Family
from jglmm.inference.prediction import linear_predictor, working_precision
from jglmm.inference.simulation import residuals
from jglmm.mixed import Data, Fit
from jglmm.mixed.candidates import subject_means
from jglmm.numerics.small import solve_on


class Checks(NamedTuple):
    dispersion_ratio: Array  # Pearson's statistic over its degrees of freedom; 1 under the model
    dispersion_z: Array  # its distance above 1 in standard errors
    between_z: Array  # (p,) for adding a column's subject mean; 0 where that would add nothing


@jax.jit(static_argnames="family")
def check(data: Data, family: Family, fit: Fit) -> Checks:
    """Test for extra variance, and for within- and between-subject effects that differ."""
    p, used, weight = working_precision(data, family, fit), fit.se > 0, data.row_weight
    squares = residuals(data, family, fit) ** 2
    absorbed = data.to_rows(data.subject_weight) @ p.leverage()
    freedom = jnp.maximum(weight.sum() - used.sum() - absorbed, 1.0)
    scatter = jnp.sqrt(weight @ (squares - weight @ squares / weight.sum()) ** 2)

    size, means = len(used), data.to_rows(subject_means(data, "x"))
    columns = jnp.hstack([data.x, means - data.x])
    gram = p._replace(data=p.data._replace(x=columns)).gram()
    scores = weight * family.score(data.response, linear_predictor(data, fit), fit.dispersion)
    score = scores @ columns
    on_x = solve_on(gram[:size, :size], used, gram[:size, size:], 1e-14)
    variance = jnp.diag(gram)[size:] - jnp.sum(gram[:size, size:] * on_x, 0)
    # Nothing is added if the column is constant within subjects, or its mean across them.
    varies = weight @ (means - data.x) ** 2 > 1e-20 * (weight @ data.x**2)
    informative = used & varies & (variance > 1e-7 * jnp.diag(gram)[size:])
    between = (score[size:] - score[:size] @ on_x) / jnp.sqrt(jnp.where(informative, variance, 1.0))
    return Checks(
        dispersion_ratio=weight @ squares / freedom,
        dispersion_z=(weight @ squares - freedom) / scatter,
        between_z=jnp.where(informative, between, 0.0),
    )
