"""The response model for responses that are missing not at random, row by row:

    P(responds | x, y) = pi = expit(a'h(x) + tilt y).

With a follow-up of a random share nu of the nonrespondents, (a, tilt) is a logistic regression of
"responded" on (h, y) over the rows whose y is known, with offset -log nu. With the tilt given and
no follow-up, a solves sum (responded / pi - 1) h = 0.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.missing.response import calibrate, calibration_rows, minimise_loss
from jglmm.mixed.data import Data
from jglmm.mixed.unseen import DEFAULT_NODES
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.status import Status, first_failure, succeeded


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Missing:
    """Which responses are missing. y is read only where `seen` or `follow_up`."""

    seen: Any  # (N,) true where the response was given
    covariates: Any  # (N, k) h(x), with an intercept and no column of zeros
    follow_up: Any = None  # (N,) true for a nonrespondent whose y was obtained later
    tilt: Any = None  # a number holds it fixed; needed if there is no follow-up
    # Of the sum over a missing y. The default serves counts up to 250 and 31 trials; past that the
    # status is CAPACITY, and `nodes_needed` says how many to ask for.
    nodes: int = field(default=DEFAULT_NODES, metadata={"static": True})


class Nonresponse(NamedTuple):
    """The fitted response model: `Data.extra` for an imputing family."""

    responded: Array  # (N,)
    follow_up: Array | None  # (N,)
    covariates: Array  # (N, k)
    coefficients: Array  # (k + 2,) a, the tilt and log nu
    influence: Array  # (n, k + 2) each subject's, on those

    @property
    def known(self) -> Array:
        return self.responded if self.follow_up is None else self.responded | self.follow_up

    def logit(self, y: Array) -> Array:
        return self.covariates @ self.coefficients[:-2] + self.coefficients[-2] * y

    def inverse_probability(self, y: Array) -> Array:
        """Row weights under which the known responses stand for all of them."""
        if self.follow_up is None:
            return self.responded * (1 + jnp.exp(-self.logit(y)))
        return self.responded + self.follow_up * jnp.exp(-self.coefficients[-1])


def _equations(coefficients: Array, data: Data, tilt: Array | None) -> Array:
    """Each row's terms in the equations for the coefficients, (N, k + 2)."""
    model, y = data.extra._replace(coefficients=coefficients), data.y
    held = 0 * y + (coefficients[-2] if tilt is None else tilt) - coefficients[-2]
    if model.follow_up is None:
        rows = calibration_rows(
            coefficients[:-2], model.covariates, y, model.responded, coefficients[-2]
        )
        return jnp.column_stack([rows, held, 0 * y - coefficients[-1]])
    residual = model.known * (model.responded - jax.nn.sigmoid(model.logit(y) - coefficients[-1]))
    share = ~model.responded * (model.follow_up - jnp.exp(coefficients[-1]))
    return jnp.column_stack(
        [residual[:, None] * model.covariates, residual * y if tilt is None else held, share]
    )


def _total(coefficients: Array, inputs: tuple[Data, Array | None]) -> Array:
    return inputs[0].row_weight @ _equations(coefficients, *inputs)


def _solve(data: Data, tilt: Array | None) -> tuple[Array, Array]:
    model, weight = data.extra, data.row_weight
    h = model.covariates
    if model.follow_up is None:
        assert tilt is not None
        found = calibrate(h, data.y, model.responded, tilt, weight)
        return jnp.append(found.coefficients, jnp.stack([tilt, 0.0])), found.status
    log_share = jnp.log(weight @ model.follow_up / (weight @ ~model.responded))
    columns = jnp.column_stack([h, data.y]) if tilt is None else h
    offset = (0.0 if tilt is None else tilt * data.y) - log_share

    def loss(at: Array) -> Array:
        logit = offset + columns @ at
        return jax.nn.softplus(logit) - model.responded * logit

    fitted = minimise_loss(loss, jnp.zeros(columns.shape[1]), weight * model.known)
    rest = [log_share] if tilt is None else [tilt, log_share]
    status = first_failure((~succeeded(fitted.status), Status.NOT_IDENTIFIED))
    return jnp.append(fitted.point, jnp.stack(rest)), status


def attach(data: Data, missing: Missing) -> tuple[Data, Array]:
    """Fit the response model, and return the data with it as `extra`, and a status.

    The status is NOT_IDENTIFIED if the follow-up cannot determine the tilt.
    """
    if missing.follow_up is None and missing.tilt is None:
        raise ValueError("the tilt is not identified: give a follow-up, or give the tilt")
    h, seen = jnp.asarray(missing.covariates, float), jnp.asarray(missing.seen, bool)
    follow_up = None if missing.follow_up is None else jnp.asarray(missing.follow_up, bool)
    if h.ndim != 2 or any(len(a) != len(data.y) for a in (h, seen, follow_up) if a is not None):
        raise ValueError(
            "Missing needs a matrix of covariates, and one row for each row of the data"
        )
    tilt = None if missing.tilt is None else jnp.asarray(missing.tilt, float)
    blank = jnp.zeros((len(data.subject_weight), h.shape[1] + 2))
    responded = seen if follow_up is None else seen & ~follow_up
    model = Nonresponse(responded, follow_up, h, blank[0], blank)
    # An unknown y is never read, but it must be in the family's range for the start.
    y = jnp.where(model.known, data.y, 0.0)
    size = data.response.size
    typical = size * (data.weight @ y) / (data.weight @ (model.known * size))
    data = data._replace(y=jnp.where(model.known, y, lax.stop_gradient(typical)), extra=model)

    frozen = lax.stop_gradient((data, tilt))
    coefficients, status = _solve(*frozen)
    slope = jax.jacfwd(_total)(coefficients, frozen)
    spread = (
        frozen[0].row_weight
        @ (frozen[0].y - jnp.mean(frozen[0].y)) ** 2
        / frozen[0].row_weight.sum()
    )
    lost = ~(jnp.abs(jnp.linalg.inv(slope)[-2, -2]) * spread < 1e4) & (tilt is None)
    status = first_failure((~succeeded(status), status), (lost, Status.NOT_IDENTIFIED))

    ok = succeeded(status)
    inputs = mask_failed((data, tilt), ok)
    coefficients = implicit(_total, jnp.where(ok, coefficients, 0.0), inputs)
    rows = data.by_subject(inputs[0].weight[:, None] * _equations(coefficients, *inputs))
    influence = -jnp.linalg.solve(jax.jacfwd(_total)(coefficients, inputs), rows.T).T
    model = model._replace(
        coefficients=jnp.where(ok, coefficients, 0.0), influence=jnp.where(ok, influence, 0.0)
    )
    complete = jnp.all(model.known | (data.row_weight == 0))  # then no response model is needed
    return data._replace(extra=model), first_failure((~complete, status))
