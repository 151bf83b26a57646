"""The missing-data estimator and its baselines as methods of a study."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from jglmm import missing
from jglmm.studies.missing_design import MissingSample

_LAWS: dict[str, missing.Law] = {
    "gaussian": missing.Normal(),
    "binomial": missing.Binomial(),
    "poisson": missing.Poisson(),
    "gamma": missing.Gamma(),
}
_REPORTED = (0, 2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _MeanAndLine(missing.Target):
    """theta is the mean of y, then the intercept and the slope of its regression on x1."""

    def guess(self, sample: Any) -> Array:
        return jnp.append(missing.Mean().guess(sample), missing.Regression().guess(sample))

    def rows(self, theta: Array, y: Array, x: Array) -> Array:
        line = missing.Regression().rows(theta[1:], y, x)
        return jnp.hstack([missing.Mean().rows(theta[:1], y, x), line])


@dataclass(frozen=True)
class Estimate:
    """`missing.estimate`, with the tilt from the follow-up unless it is given."""

    form: Literal["augmented", "source", "direct", "weighted"] | None = None
    tilt: float | None = None

    def __call__(self, sample: MissingSample, key: Array) -> dict[str, Array]:
        law = _LAWS[sample.family]
        return _outcome(missing.estimate, sample, law, form=self.form, tilt=self.tilt)


@dataclass(frozen=True)
class Baseline:
    """One of the three estimators that `missing.estimate` is compared with."""

    estimator: Literal["complete_cases", "missing_at_random", "kernel_tilting"]

    def __call__(self, sample: MissingSample, key: Array) -> dict[str, Array]:
        law = [_LAWS[sample.family]] if self.estimator == "missing_at_random" else []
        return _outcome(getattr(missing, self.estimator), sample, *law)


def _outcome(estimator: Any, sample: MissingSample, *law: Any, **options: Any) -> dict[str, Array]:
    data = missing.make_data(
        sample.y, sample.x, sample.seen, sample.follow_up, design=sample.x[:, :2]
    )
    result = estimator(data, _MeanAndLine(), *law, index=_REPORTED, **options)
    rest = {name: getattr(result, name) for name in ("lower", "upper", "tilt", "status")}
    return {"estimate": result.theta[jnp.array(_REPORTED)]} | rest
