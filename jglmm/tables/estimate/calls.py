"""The compiled calls behind `estimate`. Choices travel by name, so that programs can be kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jglmm import families, missing
from jglmm.tables.estimate.reading import Table
from jglmm.tables.programs import run, seed_key

LAWS: dict[str, missing.Law] = {
    "normal": missing.Normal(),
    "binomial": missing.Binomial(),
    "poisson": missing.Poisson(),
    "gamma": missing.Gamma(),
    "lognormal": missing.LOGNORMAL,
    "residual": missing.Residual(),
}


class Choices(NamedTuple):
    """The static choices."""

    kind: Any  # "mean", "regression", "quantile", or the user's function
    family: str
    link: str
    law: Any  # a key of LAWS, or a `missing.Law`
    form: str | None
    sampling: tuple[int, int | None] | None

    def target(self, numbers: Any) -> missing.Target:
        if self.kind == "mean":
            return missing.Mean()
        if self.kind == "regression":
            return missing.Regression(families.get(self.family, self.link))
        if self.kind == "quantile":
            return missing.Quantile(*numbers)
        return missing.Moments(self.kind, numbers)

    def options(self) -> dict[str, Any]:
        sampling = self.sampling and missing.Sampling(*self.sampling)
        return {"law": LAWS.get(self.law, self.law), "form": self.form, "sampling": sampling}


@dataclass(frozen=True)
class Job:
    """A posed problem. It has one part, or one for each quantile."""

    table: Table
    choices: Choices
    parts: list[Any]  # the numbers of each part's target
    names: list[str]  # of the parameters, part after part
    tilt: np.ndarray | None
    seed: int

    def run(self, call: Callable, part: int, static: Any = (), **arrays: Any) -> Any:
        given = {"data": self.table.data, "numbers": self.parts[part], "tilt": self.tilt}
        given |= {"key": seed_key(self.seed), **arrays}
        return run(call, given, choices=self.choices, **dict(static))

    def run_all(self, call: Callable, static: Any = (), **arrays: Any) -> list[Any]:
        return [self.run(call, part, static, **arrays) for part in range(len(self.parts))]


def joined(results: list[Any], field: str) -> np.ndarray:
    """A field of every part, side by side along the parameters' axis."""
    return np.concatenate([getattr(result, field) for result in results], axis=-1)


def fit(data: Any, numbers: Any, choices: Choices, **given: Any) -> tuple[Any, Any]:
    """The estimate, and that of the complete cases. With nothing missing they are the same."""
    target = choices.target(numbers)
    if choices.form is None:
        whole = missing.complete_cases(data, target, level=given["level"])
        return whole, whole
    ours = missing.estimate(data, target, **choices.options(), **given)
    return ours, missing.complete_cases(data, target, index=())


def sensitivity(
    data: Any, numbers: Any, choices: Choices, tilt: Any, null: Any, **given: Any
) -> tuple[Any, Any]:
    result = missing.sensitivity(data, tilt, choices.target(numbers), **choices.options(), **given)
    return result, missing.tipping_point(tilt.reshape(len(tilt), -1)[:, 0], result, null)


def bootstrap(data: Any, numbers: Any, choices: Choices, key: jax.Array, **given: Any) -> Any:
    return missing.bootstrap(key, data, choices.target(numbers), **choices.options(), **given)


def profile(data: Any, numbers: Any, choices: Choices, **given: Any) -> Any:
    return missing.profile(data, target=choices.target(numbers), **choices.options(), **given)
