"""The imputed estimating equation, with the correction that makes its ratio chi-square.

    Qc_i = c_i Q_i + (1 - c_i) m0_i

    source (5)   c = delta                 direct (E1)     c = delta + gamma
    weighted (E3)   c = delta / pi         augmented (E2)  c = delta + gamma / nu

Both corrections sum to zero over the rows. They add each row's influence through the nuisance
parameters: (E5) for the augmented form, and (E4) for the others.
"""

from dataclasses import dataclass, field, replace
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jglmm import el
from jglmm.el.newton import by_column
from jglmm.missing.data import Data, as_sample
from jglmm.missing.laws import Law, Parametric
from jglmm.missing.nuisance import Eta, Form, Method, Nuisance, fit_nuisance
from jglmm.missing.response import odds_against
from jglmm.missing.sampling import Pool, Sampling, anchor, draw
from jglmm.missing.targets import Moments, Target
from jglmm.numerics.implicit import mask_failed
from jglmm.numerics.status import succeeded

UNIDENTIFIED = (
    "the tilt is not identified by these data alone: give a follow-up sample of the "
    "nonrespondents, or an instrument, or fix the tilt (a grid of tilts is a sensitivity analysis)"
)


def choose_method(
    data: Data, law: Law, form: Form | None, tilt_given: bool, sampling: Sampling | None
) -> Method:
    """Fill in the defaults, and refuse choices that do not go together."""
    followed = data.followed_up is not None
    if not (followed or tilt_given or data.instruments is not None):
        raise ValueError(UNIDENTIFIED)
    if form is None:
        form = "augmented" if followed else "weighted" if tilt_given else "source"
    if form not in get_args(Form):
        raise ValueError(f"unknown form {form!r}: choose from {', '.join(get_args(Form))}")
    if form in ("augmented", "direct") and not followed:
        raise ValueError(f"the {form} form needs a follow-up sample")
    if sampling is not None and not isinstance(law, Parametric):
        raise ValueError("sampling needs a law with a density")
    if sampling is None and not law.exact:
        sampling = Sampling(keep=None)
    if tilt_given:
        return Method(law, form, "given", sampling)
    return Method(law, form, "follow_up" if followed else "instrument", sampling)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Imputed:
    """All that the rows need besides theta: the `data` of `corrected_rows` for `jglmm.el`."""

    method: Method = field(metadata={"static": True})
    target: Target
    nuisance: Nuisance
    pool: Pool | None  # the fixed points, if m0 is a sum over them
    effective_size: Array  # of the importance weights, averaged over nonrespondents; or NaN
    fitted: Any = None  # `parts` at the estimated nuisance parameters

    @property
    def weight(self) -> Array:
        return self.nuisance.inputs.sample.weight

    @property
    def stand_ins(self) -> Array:
        """In the weighted form, how many respondents in effect stand for the nonrespondents."""
        if self.method.form != "weighted":
            return jnp.asarray(jnp.nan, float)
        odds = self.fitted[0] - self.nuisance.inputs.sample.delta
        return (self.weight @ odds) ** 2 / (self.weight @ odds**2)

    def parts(self, eta: Eta, weight: Array | None = None) -> tuple[Array, Any]:
        """c, and what the target needs of f0."""
        inputs, law = self.nuisance.inputs, self.method.law
        sample, tilt = inputs.sample, inputs.tilt(eta)
        share = sample.delta
        if self.method.form == "direct":
            share += sample.gamma
        elif self.method.form == "augmented":
            share += sample.gamma * sample.n_nonrespondents / sample.n_followed_up
        elif self.method.form == "weighted":
            share += odds_against(eta.calibration, tilt, sample)
        if self.pool is None:
            return share, self.target.reduce(inputs.tilted(law, eta, weight))
        assert isinstance(law, Parametric)
        return share, self.target.reduce(self.pool.reweighted(law, eta.params, tilt, sample.x))

    def rows(self, theta: Array, parts: tuple[Array, Any]) -> tuple[Array, Array]:
        """Qc, and Q - m0."""
        sample, (share, reduced) = self.nuisance.inputs.sample, parts
        imputed = self.target.expected(theta, reduced, sample.design)
        error = self.target.rows(theta, sample.y, sample.design) - imputed
        return imputed + share[:, None] * error, error

    def cut(self, level: ArrayLike) -> Array:
        """The profile statistic's critical value: F(1, r - 1) if r follow-ups carry the error."""
        if self.method.form != "augmented":
            return el.critical_value(level)
        return el.critical_value(
            level, jnp.maximum(self.nuisance.inputs.sample.n_followed_up - 1, 1)
        )


def impute(
    method: Method, data: Data, target: Target, tilt: ArrayLike | None, key: Array | None
) -> Imputed:
    """Fit the nuisance parameters and fix the points over which m0 is summed."""
    sample, law = as_sample(data), method.law
    if method.sampling is not None and key is None:
        raise ValueError("tilting by simulation draws random numbers: give a key")
    given = jnp.zeros(0)
    if tilt is not None:
        d = sample.y.shape[1]
        if jnp.shape(tilt) not in ((), (d,)):
            raise ValueError(f"tilt must be a number or have shape ({d},), not {jnp.shape(tilt)}")
        given = jnp.broadcast_to(jnp.asarray(tilt, float), (d,))
    nuisance = fit_nuisance(method, sample, given, key)
    eta, inputs = nuisance.eta, nuisance.inputs
    sample, tilt = inputs.sample, inputs.tilt(eta)

    pool, effective_size = None, jnp.asarray(jnp.nan, float)
    if isinstance(law, Parametric) and method.sampling is not None and key is not None:
        pool, sizes = draw(key, law, eta.params, tilt, sample.x, method.sampling)
        effective_size = (sample.weight * (1 - sample.delta)) @ sizes / sample.n_nonrespondents
    elif isinstance(law, Parametric) and isinstance(target, Moments) and method.form != "augmented":
        pool = anchor(target.reduce(inputs.tilted(law, eta)), law, eta.params, tilt, sample.x)
    target = mask_failed(target, succeeded(nuisance.status))
    imputed = Imputed(method, target, nuisance, pool, effective_size)
    return replace(imputed, fitted=imputed.parts(eta))


def plain_rows(theta: Array, imputed: Imputed) -> Array:
    """Qc: the source's rows, whose ratio is not chi-square."""
    return imputed.rows(theta, imputed.fitted)[0]


def corrected_rows(theta: Array, imputed: Imputed) -> Array:
    """Qt: the rows of (E5) for the augmented form, and of (E4) for the others."""
    nuisance, sample = imputed.nuisance, imputed.nuisance.inputs.sample
    rows, error = imputed.rows(theta, imputed.fitted)
    if imputed.method.form == "augmented":
        mean_error = by_column(error) @ (sample.weight * sample.gamma) / sample.n_followed_up
        return rows - jnp.outer(imputed.fitted[0] - 1, mean_error)

    flat, unravel = ravel_pytree(nuisance.eta)

    def total(at: Array, weight: Array) -> Array:
        return sample.weight @ imputed.rows(theta, imputed.parts(unravel(at), weight))[0]

    through_eta, direct = jax.jacrev(total, (0, 1))(flat, sample.weight)
    return rows + nuisance.influence @ through_eta.T + direct.T
