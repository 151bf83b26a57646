"""The mixed-model estimators as methods of a study."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jglmm import families, mixed, penalties
from jglmm.mixed.data import Capacity, Data
from jglmm.mixed.nonresponse import Missing
from jglmm.mixed.unseen import DEFAULT_NODES
from jglmm.studies.mixed_design import MixedSample
from jglmm.studies.settings import require
from jglmm.tables import limits
from jglmm.tables.errors import InputError

Z_95 = 1.959963984540054
_MOST_NODES = 1024

Outcome = dict[str, Array]
Refit = Literal["laplace", "agq", "pql", "auto"]


@dataclass(frozen=True)
class _Method:
    family: str | None = None  # default: the design's
    # "all" is told the missing responses too; "corrected" uses `missing=` with the follow-up.
    rows: Literal["all", "respondents", "corrected"] = "all"
    missing_nodes: int = DEFAULT_NODES

    def __post_init__(self) -> None:
        if self.family:
            families.get(self.family)

    def _problem(self, sample: MixedSample) -> tuple[Data, families.Family]:
        data = sample.data
        if self.rows == "respondents":
            data = data._replace(weight=data.weight * sample.seen)
        if self.rows == "corrected":
            data = data._replace(y=jnp.where(sample.seen | sample.follow_up, data.y, jnp.nan))
        return data, families.get(self.family or sample.family, sample.link)

    def _missing(self, sample: MixedSample) -> Missing | None:
        return (
            replace(sample.missing, nodes=self.missing_nodes) if self.rows == "corrected" else None
        )

    def _refit(self, refit: str, data: Data, family: families.Family) -> dict[str, Any]:
        """The refit's options; "auto" is what `jglmm.select` does for three random effects."""
        if refit != "auto":
            return {"method": refit}
        binary = family.is_binary(data.trials)
        size = len(data.y), len(data.subject_weight)
        nodes = mixed.quadrature_nodes(3, binary, *size, missing=self.rows == "corrected")
        return {"method": "agq", "nodes": nodes} if nodes > 1 else {"method": "laplace"}


@dataclass(frozen=True)
class _Selector(_Method):
    penalty: str = "scad"
    capacity: tuple[int, int] = (Capacity().fixed, Capacity().random)

    def __post_init__(self) -> None:
        super().__post_init__()
        penalties.get(self.penalty)
        require(min(self.capacity) > 0, "capacity must be at least 1")

    def _options(self) -> dict[str, Any]:
        return {"penalty": penalties.get(self.penalty), "capacity": Capacity(*self.capacity)}

    def enlarged(self, outcome: Mapping[str, Any]) -> Self | None:
        """The same method with more room, or None past the largest model that can be fitted."""
        needed = outcome.get("needed", (0, 0))
        if self.rows == "corrected" and np.all(np.less_equal(needed, self.capacity)):
            more = 2 * self.missing_nodes  # it was the counts that had no room
            return replace(self, missing_nodes=more) if more <= _MOST_NODES else None
        try:
            room = limits.enlarged(Capacity(*self.capacity), *needed, grow=True)
        except InputError:
            return None
        return replace(self, capacity=tuple(room))


@dataclass(frozen=True)
class Select(_Selector):
    """`mixed.select`: tuned selection, then the refit and its Wald intervals."""

    random_step: Literal["likelihood", "group"] = "likelihood"
    hierarchy: bool = True
    overdispersion: bool = True
    polish: bool = True
    refit: Refit = "laplace"

    def __call__(self, sample: MixedSample, key: Array) -> Outcome:
        problem = self._problem(sample)
        result = mixed.select(
            *problem,
            **self._options(),
            **self._refit(self.refit, *problem),
            random_step=self.random_step,
            hierarchy=self.hierarchy,
            overdispersion=self.overdispersion,
            polish=self.polish,
            missing=self._missing(sample),
        )
        return (
            _wald(result.beta, result.se) | _selected(result) | {"needed": jnp.array(result.needed)}
        )


@dataclass(frozen=True)
class Penalised(_Selector):
    """`mixed.penalised`: the source's estimator at given levels. It has no intervals."""

    rows: Literal["all", "respondents"] = "all"
    capacity: tuple[int, int] = (32, 8)
    fixed_level: float = 2.5
    random_level: float = 1.2
    start: Literal["data", "source"] = "data"

    def __call__(self, sample: MixedSample, key: Array) -> Outcome:
        levels = self.fixed_level, self.random_level
        result = mixed.penalised(
            *self._problem(sample), *levels, start=self.start, **self._options()
        )
        return {"estimate": result.beta} | _selected(result)


@dataclass(frozen=True)
class Oracle(_Method):
    """`mixed.fit`, told the true model."""

    refit: Refit = "laplace"

    def __call__(self, sample: MixedSample, key: Array) -> Outcome:
        data, family = self._problem(sample)
        true = data._replace(x=data.x[:, sample.true_fixed], z=data.z[:, sample.true_random])
        options = self._refit(self.refit, data, family)
        fit = mixed.fit(true, family, **options, missing=self._missing(sample))
        place = jnp.zeros(data.x.shape[1]).at[sample.true_fixed]
        return _wald(place.set(fit.beta), place.set(fit.se)) | {"status": fit.status}


def _wald(beta: Array, se: Array) -> Outcome:
    """A column that was not selected has the interval [0, 0]."""
    half = jnp.where(beta == 0, 0.0, Z_95 * se)
    return {"estimate": beta, "se": se, "lower": beta - half, "upper": beta + half}


def _selected(result: Any) -> Outcome:
    return {name: getattr(result, name) for name in ("fixed", "random", "status", "iterations")}
