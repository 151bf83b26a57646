"""Maximum empirical likelihood on the imputed equation, with its intervals and baselines."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jglmm import el
from jglmm.missing.data import Data, Sample, as_sample
from jglmm.missing.empirical import Kernel
from jglmm.missing.equations import Imputed, choose_method, corrected_rows, impute, plain_rows
from jglmm.missing.laws import Law, Normal
from jglmm.missing.nuisance import Form, Method
from jglmm.missing.sampling import Sampling
from jglmm.missing.targets import Mean, Quantile, Target
from jglmm.numerics.implicit import implicit, mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.status import first_failure, succeeded

Index = int | Sequence[int] | None
MEAN, NORMAL = Mean(), Normal()


class Estimate(NamedTuple):
    """The result. The fields from `tilt` on are NaN where the method has no such thing."""

    theta: Array  # (p,)
    se: Array  # (p,)
    lower: Array  # the profile intervals, in the shape of `index`; (p,) by default
    upper: Array
    cut: Array  # the critical value that gave them
    statistic: Array  # tests the moments, on q - p degrees of freedom
    p_value: Array
    status: Array
    tilt: Any = jnp.nan  # in the shape of one row's y
    tilt_se: Any = jnp.nan  # zero if the tilt was given
    tilt_lower: Any = jnp.nan  # a Wald interval
    tilt_upper: Any = jnp.nan
    params: Any = jnp.nan  # of the respondents' model
    effective_size: Any = jnp.nan  # of the importance weights, averaged over nonrespondents
    stand_ins: Any = jnp.nan  # the effective number of respondents behind the weights of (E3)
    instrument_f: Any = jnp.nan


def estimate(
    data: Data,
    target: Target = MEAN,
    law: Law = NORMAL,
    *,
    tilt: ArrayLike | None = None,
    form: Form | None = None,
    sampling: Sampling | None = None,
    key: Array | None = None,
    level: ArrayLike = 0.95,
    index: Index = None,
) -> Estimate:
    """Solve E Q(theta, Y, X) = 0 when P(y is seen | x, y) = expit(g(x) + tilt'y), g unknown.

    Args:
        law: the respondents' model.
        tilt: fixes the tilt. Otherwise it comes from the follow-up or, lacking one, from the
            instruments. Above 0, the missing responses are the lower ones.
        form: by default "augmented" with a follow-up, which is consistent whatever the law;
            otherwise "weighted" at a given tilt and "source" with instruments.
        sampling: tilt by simulation, even where it can be done exactly. It needs `key`.
        index: the coordinates that get an interval; `()` for none. Static.

    Beyond those of `jglmm.el.fit`, the status is NOT_IDENTIFIED with too few follow-ups,
    WEAK_INSTRUMENT, INFINITE_NORMALISER if the tilted law does not exist, SEPARATION for an
    infinite tilt, and INFEASIBLE if the weights of (E3) do not exist.
    """
    require_float64()
    method = choose_method(data, law, form, tilt is not None, sampling)
    return _estimate(method, _static(index, level), data, target, tilt, key, level)


def complete_cases(
    data: Data, target: Target = MEAN, *, level: ArrayLike = 0.95, index: Index = None
) -> Estimate:
    """The baseline that uses the respondents alone."""
    require_float64()
    return _complete_cases(_static(index, level), data, target, level)


def missing_at_random(
    data: Data, target: Target = MEAN, law: Law = NORMAL, **options: Any
) -> Estimate:
    """The baseline that imputes from the respondents' model untilted, and ignores a follow-up."""
    return estimate(data, target, law, tilt=0.0, form="source", **options)


def kernel_tilting(data: Data, target: Target = MEAN, **options: Any) -> Estimate:
    """The baseline of Kim and Yu (2011), which tilts a kernel estimate of the respondents' law."""
    return estimate(data, target, Kernel(), form="source", **options)


def _static(index: Index, level: ArrayLike) -> Index:
    if isinstance(level, int | float) and not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, not {level}")
    return index if index is None or np.ndim(index) == 0 else tuple(np.asarray(index).tolist())


@partial(jax.jit, static_argnums=(0, 1))
def _estimate(
    method: Method,
    index: Index,
    data: Data,
    target: Target,
    tilt: Array | None,
    key: Array | None,
    level: Array,
) -> Estimate:
    imputed = impute(method, data, target, tilt, key)
    nuisance, cut = imputed.nuisance, imputed.cut(level)
    result = _infer(corrected_rows, fit_imputed(imputed), imputed, imputed.weight, cut, index)
    shape = jnp.shape(data.y)[1:]
    tilt, se = nuisance.inputs.tilt(nuisance.eta).reshape(shape), nuisance.tilt_se.reshape(shape)
    return result._replace(
        tilt=tilt,
        tilt_se=se,
        tilt_lower=tilt - jnp.sqrt(cut) * se,
        tilt_upper=tilt + jnp.sqrt(cut) * se,
        params=nuisance.eta.params,
        effective_size=imputed.effective_size,
        stand_ins=imputed.stand_ins,
        instrument_f=nuisance.instrument_f,
    )


def fit_imputed(imputed: Imputed) -> el.Fit:
    """Maximise the corrected ratio. A failure of the nuisance stages becomes the fit's status."""
    nuisance, target, sample = imputed.nuisance, imputed.target, imputed.nuisance.inputs.sample
    if isinstance(target, Quantile):
        reach = jnp.vstack(
            [sample.y, jnp.where(sample.weight[:, None] > 0, imputed.fitted[1].mean, sample.y)]
        )
        fit = _fit_quantile(corrected_rows, plain_rows, imputed, sample, target, reach)
    else:
        fit = el.fit(corrected_rows, target.guess(sample), imputed, sample.weight)
    return fit._replace(
        status=first_failure((~succeeded(nuisance.status), nuisance.status), (True, fit.status))
    )


def _observed_rows(theta: Array, inputs: tuple[Sample, Target]) -> Array:
    sample, target = inputs
    return target.rows(theta, sample.y, sample.design)


@partial(jax.jit, static_argnums=0)
def _complete_cases(index: Index, data: Data, target: Target, level: Array) -> Estimate:
    sample = as_sample(data._replace(followed_up=None, weight=data.weight * data.responded))
    inputs = sample, target
    if isinstance(target, Quantile):
        fit = _fit_quantile(_observed_rows, _observed_rows, inputs, sample, target, sample.y)
    else:
        fit = el.fit(_observed_rows, target.guess(sample), inputs, sample.weight)
    return _infer(_observed_rows, fit, inputs, sample.weight, el.critical_value(level), index)


def _infer(
    rows: Callable, fit: el.Fit, inputs: Any, weight: Array, cut: Array, index: Index
) -> Estimate:
    lower, upper, status = jnp.zeros(0), jnp.zeros(0), fit.status
    if index != ():
        lower, upper, statuses = el.interval(rows, fit, inputs, weight, index=index, cut=cut)
        status = statuses.max()
    return Estimate(fit.theta, fit.se, lower, upper, cut, fit.statistic, fit.p_value, status)


def _fit_quantile(
    rows: Callable, plain: Callable, inputs: Any, sample: Sample, target: Quantile, reach: Array
) -> el.Fit:
    """Bisect, well beyond the values in `reach`, and give the root its derivative.

    The root is an observed y, and moves with it, or else lies where the equation is smooth.
    """
    low, high = reach[:, target.component].min(), reach[:, target.component].max()
    margin = 2 * (high - low) + 1e-9 * jnp.maximum(jnp.abs(high), 1e-9)
    fit = el.fit(
        rows, jnp.zeros(1), inputs, sample.weight, bracket=jnp.array([low - margin, high + margin])
    )

    seen = sample.weight * (sample.delta + sample.gamma) > 0
    gaps = jnp.where(seen, jnp.abs(sample.y[:, target.component] - fit.theta[0]), jnp.inf)
    nearest = sample.y[jnp.argmin(gaps), target.component, None]
    observed = gaps.min() <= 1e-14 * margin
    theta = jnp.where(observed, nearest, fit.theta)

    def residual(at: Array, given: tuple) -> Array:
        inputs, weight, pinned = given
        smooth, slope = jax.jvp(lambda at: weight @ plain(at, inputs), (at,), (jnp.ones(1),))
        return jnp.where(jax.lax.stop_gradient(slope == 0) | pinned[0], at - pinned[1], smooth)

    given = mask_failed((inputs, sample.weight, (observed, theta)), succeeded(fit.status))
    return fit._replace(theta=implicit(residual, theta, given))
