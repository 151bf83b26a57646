"""Tuned selection of fixed and random effects: the loop, the polish and the refit."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm import families, penalties
from jglmm.families import Family
from jglmm.mixed import loop, tuning
from jglmm.mixed import polish as polishing
from jglmm.mixed.candidates import Candidates, prepare
from jglmm.mixed.criterion import prices
from jglmm.mixed.data import Capacity, Data, Terms
from jglmm.mixed.fit import nodes_for
from jglmm.mixed.imputation import allow_for
from jglmm.mixed.loop import Estimate
from jglmm.mixed.moments import Moments, conditions_on, loop_weights
from jglmm.mixed.nonresponse import Missing
from jglmm.mixed.refit import Fit, refit
from jglmm.mixed.tuning import Path
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import spread, take
from jglmm.numerics.status import first_failure, succeeded
from jglmm.penalties import Penalty

RANDOM_STEPS = ("likelihood", "group")
_OVERDISPERSED = 2.33  # the z statistic at which extra variance is reported: a 1% test


class Selection(NamedTuple):
    """The selected model in the user's columns."""

    fixed: Array  # (p,) true where selected
    random: Array  # (q,)
    beta: Array  # (p,) from the refit; zero where not selected
    se: Array  # (p,) from the refit, so it ignores the selection
    fixed_index: Array  # (capacity.fixed,) the selected columns in rising order, then -1
    random_index: Array  # (capacity.random,)
    fit: Fit | None  # on those columns; extra variance that was allowed but not found is 0
    overdispersed: Array  # whether the refit is of `families.overdispersed(family)`
    criterion: Array
    status: Array
    search_status: Array  # before the refit
    iterations: Array  # passes of the loop
    change: Array  # the 2-norm of its last change in standardised (beta, D)
    fits: Array  # models that the polish fitted
    needed: Capacity  # under the status CAPACITY, run again with at least this
    outliers: Array  # (N,) rows that the search set aside; the refit uses them
    between: Array  # (p,) true where a column's subject mean has an effect of its own
    fixed_path: Path
    random_path: Path


@jax.jit(
    static_argnames=(
        "family", "penalty", "random_step", "hierarchy", "overdispersion", "polish", "capacity",
        "method", "nodes",
    )
)  # fmt: skip
def select(
    data: Data,
    family: Family,
    terms: Terms = Terms(),
    *,
    penalty: Penalty = penalties.scad(),
    random_step: str = "likelihood",
    hierarchy: bool = True,
    overdispersion: bool = True,
    polish: bool = True,
    capacity: Capacity = Capacity(),
    method: str | None = "laplace",
    nodes: int | None = None,
    missing: Missing | None = None,
    moments: Moments | None = None,
) -> Selection:
    """Select columns of `data.x` and `data.z`, and refit the selected model.

    Args:
        random_step: "group" runs the path of (8); "likelihood" is faster and more accurate.
        hierarchy: a selected random slope brings its fixed effect along.
        overdispersion: allow counts and binomial trials extra variance.
        polish: improve on the loop's model by adding, dropping and swapping terms.
        capacity: the most columns the model can hold. If it wants more, the status is CAPACITY.
        method, nodes: of the refit, as in `fit`. None skips the refit.
        missing: allows for responses that are missing not at random.
        moments: extra moment conditions, for which each pass reweights the subjects.

    Derivatives are those of the refit: they hold while the selected set stays the same.
    """
    require_float64()
    if random_step not in RANDOM_STEPS:
        raise ValueError(f"unknown random_step {random_step!r}: choose from {RANDOM_STEPS}")
    p, q = data.x.shape[1], data.z.shape[1]
    room = Capacity(min(capacity.fixed, 2 * p), min(capacity.random, q))
    if method is not None:
        nodes = nodes_for(family, method, nodes, len(data.y), room.random)
    wider = families.overdispersed(family, data.trials is not None) if overdispersion else family
    tests_extra = wider is not family
    data, wider, response_status = allow_for(data, wider, missing)

    frozen = lax.stop_gradient((moments, data))
    c = prepare(frozen[1], wider, terms)
    price = prices(c)
    steps = loop.Steps(
        partial(tuning.tuned_fixed_step, prices=price, penalty=penalty, hierarchy=hierarchy),
        partial(tuning.likelihood_step, prices=price, hierarchy=hierarchy)
        if random_step == "likelihood"
        else partial(tuning.group_step, prices=price, penalty=penalty, hierarchy=hierarchy),
        diagonal=True,
        subject_weights=loop_weights(*frozen),
    )
    first = loop.start(c, wider, min(room.fixed, p), room.random)
    # The polish takes over from a loop that is merely close.
    tolerance, passes = (0.2, 30) if polish else (1e-3, 100)
    ending = loop.iterate(c, wider, price, steps, first, tolerance, passes)
    c = c._replace(data=c.data._replace(subject_weight=ending.outcome.subject_weight))
    found = polishing.proposal(ending, first, room.fixed)
    if polish:
        found = polishing.polish(c, wider, price, found, hierarchy)
    model = found.model
    status = searched = first_failure(
        (~succeeded(response_status), response_status), (True, found.status)
    )

    between = spread(model.fixed >= p, jnp.where(model.fixed >= p, model.fixed - p, -1), p)
    index = jnp.where(model.fixed >= p, -1, model.fixed)
    model = model._replace(beta=jnp.where(index >= 0, model.beta, 0.0))
    extra = jnp.asarray(False)
    if tests_extra:
        extra = _is_overdispersed(c, wider, model, found.outliers)
        model = model._replace(dispersion=jnp.where(extra, model.dispersion, 0.0))

    fitted, beta, se = None, c.x.coefficients(spread(model.beta, index, p)), jnp.full(p, jnp.nan)
    if method is not None:
        assert nodes is not None
        chosen = data._replace(x=take(data.x, index), z=take(data.z, model.random))
        blocks = Terms(block=take(c.terms.block, model.random))
        first = model._replace(
            fixed=loop.positions(index >= 0), random=loop.positions(model.random >= 0)
        )
        conditions = conditions_on(moments, data, index)
        fitted = refit(
            chosen, wider, blocks, first, extra | (not tests_extra), status, nodes, conditions
        )
        beta, se, status = spread(fitted.beta, index, p), spread(fitted.se, index, p), fitted.status
    return Selection(
        fixed=loop.members(index, p),
        random=loop.members(model.random, q),
        beta=beta,
        se=se,
        fixed_index=index,
        random_index=model.random,
        fit=fitted,
        overdispersed=extra,
        criterion=found.criterion,
        status=status,
        search_status=searched,
        iterations=ending.iterations,
        change=ending.outcome.change,
        fits=found.fits,
        needed=Capacity(*found.wanted),
        outliers=found.outliers,
        between=between,
        fixed_path=ending.outcome.reports[0],
        random_path=ending.outcome.reports[1],
    )


def _is_overdispersed(c: Candidates, family: Family, model: Estimate, outliers: Array) -> Array:
    """Whether the extra variance is clearly above zero. A gross outlier counts as such."""
    sensitivity = family.sensitivity(c.data.response, model.eta, model.dispersion)
    information = c.data.row_weight @ sensitivity**2 / 2
    return (model.dispersion * jnp.sqrt(information) > _OVERDISPERSED) | jnp.any(outliers)
