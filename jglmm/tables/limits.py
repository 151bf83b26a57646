"""Size limits. Each is checked before the memory is spent; docs/limits.md lists them."""

from typing import Any

from jglmm.numerics.buckets import bucket
from jglmm.tables.errors import InputError

FILE_BYTES = 2**30
CELLS = 500_000_000  # rows times columns of one matrix: 4 GB
COLUMNS = 100_000  # candidates, after factors and interactions are expanded
FITTED_FIXED = 1024  # columns of a fitted or selected model
FITTED_RANDOM = 32


def check(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise InputError(f"{size:,} {what} are more than the limit of {limit:,}; {remedy}")


def check_model(fixed: int, random: int, remedy: str) -> None:
    check("fixed columns in one model", fixed, FITTED_FIXED, remedy)
    check("random effects in one model", random, FITTED_RANDOM, remedy)


def enlarged(capacity: Any, fixed: int, random: int, *, grow: bool = False) -> Any:
    """A `Capacity` that holds this many columns. With `grow`, it is larger in any case."""
    room = capacity._make(
        have if want <= have else bucket(int(want), have, 1)
        for have, want in zip(capacity, (fixed, random), strict=True)
    )
    if grow and room == capacity:
        room = capacity._make(2 * have for have in capacity)
    check_model(
        room.fixed,
        room.random,
        "the selection keeps growing; check the family, or offer fewer candidates",
    )
    return room
