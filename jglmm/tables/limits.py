"""Size limits. Each is checked before the memory is spent; docs/limits.md lists them."""

from jglmm.tables.errors import InputError

FILE_BYTES = 4 * 2**30
CELLS = 500_000_000  # rows times columns of one matrix: 4 GB
COLUMNS = 100_000  # candidates, after factors and interactions are expanded
FITTED_FIXED = 1024  # columns of a fitted or selected model
FITTED_RANDOM = 32
QUADRATURE_POINTS = 10_000  # nodes to the power of the number of random effects


def check(what: str, size: int, limit: int, remedy: str) -> None:
    if size > limit:
        raise InputError(f"{size:,} {what} are more than the limit of {limit:,}; {remedy}")
