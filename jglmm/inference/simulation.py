"""Responses drawn from a fitted model, and the residuals of the observed ones."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.families import Family
from jglmm.inference.prediction import linear_predictor, root
from jglmm.mixed import Data, Fit
from jglmm.numerics.precision import require_float64


def _draw(key: Array, data: Data, family: Family, fit: Fit, new_effects: bool) -> Array:
    for_effects, for_rows = jax.random.split(key)
    if new_effects:
        standard = jax.random.normal(for_effects, fit.effects.shape)
        fit = fit._replace(effects=standard @ root(fit.random_cov).T)
    return family.sample(for_rows, linear_predictor(data, fit), fit.dispersion, data.trials)


def _require_law(family: Family) -> None:
    require_float64()
    if family.constant is None:
        raise ValueError(f"{family.name} gives only a mean and a variance, so nothing can be drawn")


@jax.jit(static_argnames=("family", "draws", "new_effects"))
def simulate(
    key: Array, data: Data, family: Family, fit: Fit, *, draws: int = 1, new_effects: bool = True
) -> Array:
    """Responses, (draws, N): with effects drawn anew from N(0, D), or held at their modes."""
    _require_law(family)
    keys = jax.random.split(key, draws)
    return lax.map(lambda key: _draw(key, data, family, fit, new_effects), keys)


@jax.jit(static_argnames=("family", "pearson"))
def residuals(data: Data, family: Family, fit: Fit, *, pearson: bool = True) -> Array:
    """y / trials less its conditional mean; Pearson's are divided by its standard deviation."""
    require_float64()
    mean = family.link.mean(linear_predictor(data, fit))
    raw = data.y / data.response.size - mean
    if not pearson:
        return raw
    return raw / jnp.sqrt(jnp.maximum(family.variance(mean, fit.dispersion, data.trials), 1e-300))


@jax.jit(static_argnames=("family", "draws"))
def quantile_residuals(
    key: Array, data: Data, family: Family, fit: Fit, *, draws: int = 250
) -> Array:
    """Each response's rank among draws with new effects, ties broken at random.

    Under the model each is uniform on (0, 1), though those of one subject are dependent.
    """
    _require_law(family)

    def count(totals: Array, key: Array) -> tuple[Array, None]:
        y = _draw(key, data, family, fit, True)
        return totals + jnp.stack([y < data.y, y == data.y]), None

    keys = jax.random.split(key, draws + 1)
    below, tied = lax.scan(count, jnp.zeros((2, len(data.y))), keys[1:])[0]
    return (below + jax.random.uniform(keys[0], below.shape) * (tied + 1)) / (draws + 1)
