"""Everything that is fitted before the target: the respondents' model, the tilt, the weights.

The stages are solved in turn, and differentiated together as one system of equations.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jglmm.el.newton import gram, is_singular
from jglmm.missing import response
from jglmm.missing.data import Sample
from jglmm.missing.laws import Law, Parametric
from jglmm.missing.sampling import Sampling, draw
from jglmm.missing.tilted import Tilted
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.status import Status, first_failure, succeeded

Form = Literal["augmented", "source", "direct", "weighted"]


@dataclass(frozen=True)
class Method:
    """The static choices."""

    law: Law
    form: Form
    tilt_from: Literal["follow_up", "instrument", "given"]
    sampling: Sampling | None


class Eta(NamedTuple):
    """The estimated nuisance parameters. A part that the method does without is empty."""

    params: Array  # of the respondents' model
    tilt: Array
    logit: Array  # the coefficients of h in (E6)
    calibration: Array  # the coefficients of h in (E3)


class Inputs(NamedTuple):
    """What the nuisance parameters are a function of."""

    sample: Sample
    given_tilt: Array  # empty if the tilt is estimated
    held: Any  # see `Law.tilt`

    def tilt(self, eta: Eta) -> Array:
        return jnp.concatenate([eta.tilt, self.given_tilt])

    def tilted(self, law: Law, eta: Eta, weight: Array | None = None) -> Tilted:
        """f0 at `eta`. An empirical law counts the rows by `weight`, if that is given."""
        sample = self.sample if weight is None else self.sample._replace(weight=weight)
        return law.tilt(eta.params, self.tilt(eta), sample.respondents, self.held)


class Nuisance(NamedTuple):
    """The fitted stages."""

    eta: Eta
    inputs: Inputs  # with derivative zero after a failure
    influence: Array  # (n, m) -G^-1 s_i: how a unit of weight on each row moves eta
    tilt_se: Array  # (d,) zero if the tilt is given, infinite if the tilt is
    instrument_f: Array
    status: Array


def fit_nuisance(method: Method, sample: Sample, given_tilt: Array, key: Array | None) -> Nuisance:
    """Fit every stage, and find each row's influence on the result."""
    fixed = jax.lax.stop_gradient(Inputs(sample, given_tilt, None))
    eta, draws, unbounded, strength, status = _solve_stages(method, fixed, key)

    flat, unravel = ravel_pytree(eta)
    flat, sample, given_tilt = mask_failed((flat, sample, given_tilt), succeeded(status))
    held = method.law.hold(sample.respondents) if method.law.exact else draws
    inputs = Inputs(sample, given_tilt, held)

    def total(at: Array, given: Inputs, weight: Array | None = None) -> Array:
        def loss(own: Array) -> Array:
            return given.sample.weight @ _losses(method, unravel(own), unravel(at), given, weight)

        return jax.grad(loss)(at)

    flat = implicit(total, flat, inputs)
    eta = unravel(flat)
    scores = jax.jacfwd(lambda own: _losses(method, unravel(own), eta, inputs, None))(flat)
    if not isinstance(method.law, Parametric):  # its f0 is made of the rows themselves
        scores += jax.jacrev(total, 2)(flat, inputs, sample.weight).T
    influence = -scores @ jnp.linalg.inv(jax.jacfwd(total)(flat, inputs)).T
    on_tilt = influence[:, len(eta.params) :][:, : len(eta.tilt)]
    se = jnp.where(unbounded, jnp.inf, jnp.sqrt(sample.weight @ on_tilt**2))
    tilt_se = jnp.concatenate([se, jnp.zeros_like(given_tilt)])
    return Nuisance(eta, inputs, influence, tilt_se, strength, status)


def _solve_stages(
    method: Method, inputs: Inputs, key: Array | None
) -> tuple[Eta, Any, Array, Array, Array]:
    law, sample, empty = method.law, inputs.sample, jnp.zeros(0)
    y, x, weight = respondents = sample.respondents
    d = y.shape[1]
    finite = jnp.isfinite(y.sum() + x.sum() + weight.sum() + inputs.given_tilt.sum())
    checks: list[tuple[Any, Any]] = [
        (~finite | (sample.weight.min() < 0), Status.NON_FINITE),
        (is_singular(gram(x, weight)), Status.COLLINEAR),
    ]
    if method.tilt_from == "follow_up" or method.form == "augmented":
        checks.append((sample.n_followed_up < d + 1, Status.NOT_IDENTIFIED))
    strength = jnp.asarray(jnp.nan, float)
    if method.tilt_from == "instrument":
        strength = response.instrument_strength(sample)
        checks.append((strength < response.WEAK, Status.WEAK_INSTRUMENT))

    eta = Eta(law.start(respondents), empty, empty, empty)
    checks.append((~jnp.isfinite(eta.params.sum()), Status.NON_FINITE))
    if not law.closed_form:
        found = response.minimise_loss(lambda at: law.loss(at, y, x), eta.params, weight)
        eta = eta._replace(params=found.point)
        checks.append((~succeeded(found.status), found.status))
    if law.exact:
        inputs = inputs._replace(held=law.hold(respondents))
    else:
        assert isinstance(law, Parametric) and method.sampling is not None and key is not None
        everything = Sampling(method.sampling.draws, keep=None)
        inputs = inputs._replace(held=draw(key, law, eta.params, jnp.zeros(d), x, everything)[0])

    unbounded = jnp.bool_(False)
    if method.tilt_from != "given":

        def placed(at: Array) -> Eta:
            return eta._replace(tilt=at[:d], logit=at[d:])

        start = jnp.zeros(d + (sample.h.shape[1] if method.tilt_from == "instrument" else 0))
        found = response.minimise_loss(
            lambda at: _tilt_loss(method, placed(at), inputs), start, sample.weight
        )
        eta = placed(found.point)
        checks.append((~succeeded(found.status), found.status))
        # Towards an infinite tilt the loss levels off while Newton's steps stay long.
        unbounded = jnp.any(jnp.abs(found.probe.step[:d]) * jnp.ptp(y, axis=0) > 0.1)
        if method.form != "augmented":  # which is consistent whatever the tilt
            checks.append((unbounded, Status.SEPARATION))

    needed = sample.weight * (1.0 if method.form == "weighted" else 1 - sample.delta) > 0
    diverges = jnp.any(needed & (inputs.tilted(law, eta).log_normaliser == jnp.inf))
    checks.append((diverges | ~law.admits(inputs.tilt(eta)), Status.INFINITE_NORMALISER))
    if method.form == "weighted":
        calibration, status = response.find_calibration(inputs.tilt(eta), sample)
        eta = eta._replace(calibration=calibration)
        checks.append((~succeeded(status), status))
    return eta, inputs.held, unbounded, strength, first_failure(*checks)


def _tilt_loss(method: Method, eta: Eta, inputs: Inputs, weight: Array | None = None) -> Array:
    log_normaliser = inputs.tilted(method.law, eta, weight).log_normaliser
    if method.tilt_from == "follow_up":
        return response.follow_up_loss(eta.tilt, log_normaliser, inputs.sample)
    return response.instrument_loss(eta.logit, log_normaliser, inputs.sample)


def _losses(method: Method, own: Eta, eta: Eta, inputs: Inputs, weight: Array | None) -> Array:
    """The stages' losses by row. Each reads its own part from `own`, and the rest from `eta`.

    The gradient in `own` is therefore the stacked estimating functions s_i.
    """
    sample = inputs.sample
    total = sample.delta * method.law.loss(own.params, sample.y, sample.x)
    if method.tilt_from != "given":
        total += _tilt_loss(method, own._replace(params=eta.params), inputs, weight)
    if method.form == "weighted":
        total += response.calibration_loss(own.calibration, inputs.tilt(eta), sample)
    return jnp.where(sample.weight == 0, 0.0, total)
