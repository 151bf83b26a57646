"""What a study is: designs crossed with methods, and a seed.

A design maps a key to a data set and knows the truth. A method maps a data set and a key to a
dict of arrays. The standard metrics read these entries, each of them optional:

    estimate, lower, upper   (k,) in the order of `Truth.values`
    fixed, random            (p,) and (q,), true where selected
    status                   a `Status`; the default is CONVERGED

Any other entry is stored too, for metrics of your own.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from jax import Array

from jglmm.studies.identity import describe, digest
from jglmm.studies.metrics import STANDARD, Metric, Truth
from jglmm.tables.errors import InputError

MOST_REPLICATES = 10**9

Method = Callable[[Any, Array], Mapping[str, Any]]


class StudyError(InputError):
    """A study cannot run as asked. The message names the cause."""


class Simulator(Protocol):
    """Anything that serves as a design."""

    @property
    def truth(self) -> Truth: ...

    def __call__(self, key: Array) -> Any: ...


@dataclass(frozen=True, eq=False)
class Design:
    """A design made from your own pure function of a key. Bind settings with `partial`."""

    simulate: Callable[[Array], Any]
    truth: Truth

    def __call__(self, key: Array) -> Any:
        return self.simulate(key)


class Cell(NamedTuple):
    """One design with one method: all that a worker needs to compute any replicate."""

    names: tuple[str, str]
    design: Simulator
    method: Method
    stream: int  # 64 bits from the seed and the design's settings; replicates' keys come from it
    versions: tuple[str, str]  # digests of the design and the method, which key their programs


@dataclass(frozen=True)
class Study:
    """Every method, run on the same replicates of every design."""

    designs: Mapping[str, Simulator]
    methods: Mapping[str, Method]
    replicates: int = 100
    seed: int = 0
    metrics: Mapping[str, Metric] = field(default_factory=lambda: dict(STANDARD))
    title: str = ""
    shown: Sequence[str] = ()  # the metrics in the tables and figures. Default: all

    def __post_init__(self) -> None:
        if not self.designs or not self.methods:
            raise StudyError("a study needs at least one design and one method")
        if not 1 <= self.replicates <= MOST_REPLICATES:
            raise StudyError(f"replicates must be 1 to {MOST_REPLICATES:,}, not {self.replicates}")

    def cells(self) -> list[Cell]:
        return [
            Cell(
                (design_name, method_name),
                design,
                method,
                stream(self.seed, design),
                (digest(describe(design)), digest(describe(method))),
            )
            for design_name, design in self.designs.items()
            for method_name, method in self.methods.items()
        ]

    def config(self) -> dict[str, Any]:
        """All that decides a replicate's result, as plain data."""
        return describe({"seed": self.seed, "designs": self.designs, "methods": self.methods})


def stream(seed: int, design: Simulator) -> int:
    """The root of a design's keys. Its name, and the rest of the study, play no part."""
    return int(digest([seed, describe(design, code=False)]), 16)
