"""Many fits in one call: sensitivity to the tilt, the bootstrap, and the profile curve."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jglmm import el
from jglmm.el.newton import batched_map
from jglmm.missing.data import Data
from jglmm.missing.equations import choose_method, corrected_rows, impute
from jglmm.missing.estimator import MEAN, NORMAL, Estimate, estimate, fit_imputed
from jglmm.missing.laws import Law
from jglmm.missing.nuisance import Form
from jglmm.missing.sampling import Sampling
from jglmm.missing.targets import Target
from jglmm.numerics.precision import require_float64
from jglmm.numerics.status import succeeded

_STATIC = ("law", "form", "sampling")


def _batched(function: Any, inputs: Any, data: Data, sampling: Sampling | None) -> Any:
    """Map one whole fit over `inputs`, in batches that stay in the processor's cache."""
    return batched_map(function, inputs, 32 * data.x.size * (sampling.draws if sampling else 1))


@partial(jax.jit, static_argnames=(*_STATIC, "index"))
def sensitivity(
    data: Data, tilts: ArrayLike, target: Target = MEAN, law: Law = NORMAL, **options: Any
) -> Estimate:
    """`estimate` at each of the given `tilts`, which lead every field of the result.

    A follow-up sample is set aside, since the augmented form would undo any tilt.
    """
    data = data._replace(followed_up=None)
    tilts = jnp.asarray(tilts, float)
    if tilts.ndim not in (1, 2):
        raise ValueError(f"tilts must have shape (grid,) or (grid, d), not {tilts.shape}")

    def at(tilt: Array) -> Estimate:
        return estimate(data, target, law, tilt=tilt, **options)

    return _batched(at, tilts, data, options.get("sampling"))


@jax.jit
def tipping_point(tilts: Array, result: Estimate, null: ArrayLike = 0.0) -> Array:
    """For each interval of a `sensitivity` result, the tilt nearest 0 at which an end is `null`.

    There the conclusion flips. It is interpolated between neighbours of the rising grid `tilts`,
    and is NaN if no end crosses `null`.
    """
    ok = succeeded(result.status)[:, None, None]
    ends = jnp.stack([result.lower, result.upper], axis=1).reshape(len(tilts), 2, -1)
    gap = jnp.where(ok, ends - jnp.reshape(null, (1, 1, -1)), jnp.nan)
    before, after, grid = gap[:-1], gap[1:], tilts[:, None, None]
    crossing = grid[:-1] + (grid[1:] - grid[:-1]) * before / (before - after)
    crossing = jnp.where(before * after <= 0, crossing, jnp.nan).reshape(-1, ends.shape[-1])
    nearest = jnp.argmin(jnp.nan_to_num(jnp.abs(crossing), nan=jnp.inf), axis=0)
    return jnp.take_along_axis(crossing, nearest[None], axis=0).reshape(result.lower.shape[1:])


class Bootstrap(NamedTuple):
    """Profile intervals whose critical values come from resampling, and the replicates."""

    lower: Array  # (p,)
    upper: Array
    cut: Array  # (p,) the `level` quantile of each coordinate's resampled profile statistic
    status: Array  # of the fit to the data, and its intervals
    theta: Array  # (replicates, p)
    tilt: Array  # (replicates, d)
    failed: Array  # (replicates,) bool: left out of `cut`


@partial(jax.jit, static_argnames=(*_STATIC, "replicates"))
def bootstrap(
    key: Array,
    data: Data,
    target: Target = MEAN,
    law: Law = NORMAL,
    *,
    replicates: int = 999,
    tilt: ArrayLike | None = None,
    form: Form | None = None,
    sampling: Sampling | None = None,
    level: ArrayLike = 0.95,
) -> Bootstrap:
    """Refit everything with Poisson counts as the rows' weights, and test the original estimate."""
    require_float64()
    method = choose_method(data, law, form, tilt is not None, sampling)
    imputed = impute(method, data, target, tilt, key)
    fit = fit_imputed(imputed)
    coordinates = jnp.arange(len(fit.theta))

    def replicate(resampling: Array) -> tuple[Array, Array, Array]:
        weight = jax.random.poisson(resampling, data.weight).astype(float)
        again = impute(method, data._replace(weight=weight), target, tilt, key)
        refit = fit_imputed(again)
        tests = jax.lax.map(
            lambda j: el.test(corrected_rows, refit, again, weight, index=j, value=fit.theta[j]),
            coordinates,
        )
        statistic = jnp.where(succeeded(refit.status), tests.statistic, jnp.nan)
        return refit.theta, again.nuisance.inputs.tilt(again.nuisance.eta), statistic

    keys = jax.random.split(jax.random.fold_in(key, 2**31), replicates)
    thetas, tilts, statistics = _batched(replicate, keys, data, method.sampling)
    cut = jnp.nanquantile(statistics, level, axis=0, method="higher")
    lower, upper, status = jax.lax.map(
        lambda j: el.interval(corrected_rows, fit, imputed, imputed.weight, index=j, cut=cut[j]),
        coordinates,
    )
    failed = jnp.isnan(statistics).any(axis=1)
    return Bootstrap(lower, upper, cut, status.max(), thetas, tilts, failed)


@partial(jax.jit, static_argnames=_STATIC)
def profile(
    data: Data,
    index: ArrayLike,
    values: ArrayLike,
    target: Target = MEAN,
    law: Law = NORMAL,
    *,
    tilt: ArrayLike | None = None,
    form: Form | None = None,
    sampling: Sampling | None = None,
    key: Array | None = None,
) -> el.Test:
    """The corrected profile test of theta[index] at each of `values`, to set against `cut`."""
    require_float64()
    imputed = impute(
        choose_method(data, law, form, tilt is not None, sampling), data, target, tilt, key
    )
    fit = fit_imputed(imputed)
    return jax.lax.map(
        lambda at: el.test(corrected_rows, fit, imputed, imputed.weight, index=index, value=at),
        jnp.asarray(values, float),
    )
