"""The candidate columns, standardised so that no result depends on the user's units.

Every column is scaled. It is also centred where that leaves the model the same: X when it has an
intercept, and a column of Z when its effect may correlate with a random intercept.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jglmm.families import Family
from jglmm.mixed.data import Data, Terms
from jglmm.mixed.fixed_step import term_totals
from jglmm.numerics.small import take


class Scaling(NamedTuple):
    """A standardised column is (column - centre) * gain."""

    centre: Array
    gain: Array  # zero for a column that carries nothing
    one: Array  # the combination of the user's columns that is 1: non-zero at the intercept alone
    redundant: Array  # true for a second constant column

    @property
    def usable(self) -> Array:
        return self.gain > 0

    @property
    def intercept(self) -> Array:
        return self.one != 0

    def apply(self, columns: Array) -> Array:
        return (columns - self.centre) * self.gain

    def take(self, index: Array) -> "Scaling":
        return Scaling(*(take(field, index) for field in self))

    def to_user(self) -> Array:
        """The matrix that takes standardised coefficients to the user's."""
        return jnp.diag(self.gain) - jnp.outer(self.one, self.centre * self.gain)

    def from_user(self) -> Array:
        """Its inverse."""
        scale = jnp.where(self.usable, 1 / jnp.where(self.usable, self.gain, 1.0), 0.0)
        return jnp.diag(scale) + jnp.outer(self.one * scale, self.centre)

    def coefficients(self, standardised: Array) -> Array:
        """`to_user() @ standardised`, without forming the matrix."""
        return self.gain * standardised - self.one * ((self.centre * self.gain) @ standardised)


def _scaling(data: Data, side: str, means: Array, unit: Array, block: Array) -> Scaling:
    share = data.row_weight / data.row_weight.sum()
    mean = data.by_subject(share) @ means
    variance = data.total(lambda rows: rows.weight @ (getattr(rows, side) - mean) ** 2, share)
    constant = variance <= (1e-11 * mean) ** 2
    level = constant & (mean != 0)
    intercept = level & (jnp.arange(len(mean)) == jnp.argmax(level))
    centred = jnp.any(intercept) & (block == block[jnp.argmax(level)]) & ~intercept
    usable = intercept | ~constant
    square = jnp.where(usable, jnp.where(centred, variance, variance + mean**2), 1.0)
    return Scaling(
        centre=jnp.where(centred, mean, 0.0),
        gain=jnp.where(usable, unit / jnp.sqrt(square), 0.0),
        one=jnp.where(intercept, 1 / jnp.where(intercept, mean, 1.0), 0.0),
        redundant=level & ~intercept,
    )


class Candidates(NamedTuple):
    data: Data  # z is standardised. x is the user's, and is standardised a few columns at a time
    x: Scaling
    z: Scaling
    terms: Terms  # with every default filled in
    unit: Array  # the root mean square of a standardised column: a moderate change in eta
    slope_allowed: Array  # (q,) false where subjects cannot tell the effect from an intercept
    means: Array  # (n, p) each subject's mean of the user's x
    between_share: Array  # (p,) the share of a column's variance that lies between subjects

    def fixed_columns(self, index: Array, rows: Data | None = None) -> Array:
        """Standardised columns of x, on all rows or on a block of them."""
        return self.x.take(index).apply(take((rows or self.data).x, index))

    def fixed_scores(self, rows: Array) -> Array:
        """X' `rows`, for every standardised column."""
        return (rows @ self.data.x - rows.sum() * self.x.centre) * self.x.gain

    def on(self, slots: Array) -> Data:
        """The data with only the random effects in `slots`."""
        return self.data._replace(z=take(self.data.z, slots))

    def free(self, slots: Array) -> Array:
        """The entries of D, on `slots`, that may be non-zero."""
        block = take(self.terms.block, slots)
        return (slots[:, None] >= 0) & (slots >= 0) & (block[:, None] == block)

    def complete(self, random: Array) -> Array:
        """Add the forced random effects to a set, and the intercept if it has any slope."""
        random |= self.terms.random_forced
        return random | (self.z.intercept & jnp.any(random))

    def parents(self, random: Array) -> Array:
        """The fixed terms that hierarchy brings along with these random effects."""
        term = self.terms.fixed_term
        wanted = jnp.where(random, take(term, self.terms.parent, -1), -1)
        marked = jnp.zeros(len(term), bool)
        marked = marked.at[wanted].set(True, mode="drop", wrap_negative_indices=False)
        return marked[term] & self.x.usable


@jax.jit(static_argnames="family")
def prepare(data: Data, family: Family, terms: Terms) -> Candidates:
    """Standardise the columns and fill in the defaults of `terms`."""
    p, q = data.x.shape[1], data.z.shape[1]
    for name, field in terms._asdict().items():
        size = p if name.startswith("fixed") else q
        if field is not None and jnp.shape(field) != (size,):
            raise ValueError(f"Terms.{name} has shape {jnp.shape(field)}, not ({size},)")

    def given(field: Array | None, default: Array) -> Array:
        return default if field is None else jnp.asarray(field, default.dtype)

    present = data.by_subject(data.weight) > 0
    data = data._replace(subject_weight=jnp.where(present, data.subject_weight, 0.0))
    weight, unit = data.row_weight, jnp.ones(())
    if family.link.has_units:
        unit = jnp.sqrt(eta_variance(data, family))
    block = given(terms.block, jnp.zeros(q, jnp.int32))
    means, z_means = subject_means(data, "x"), subject_means(data, "z")
    x = _scaling(data, "x", means, unit, jnp.zeros(p, jnp.int32))
    z = _scaling(data, "z", z_means, unit, block)
    terms = Terms(
        fixed_term=_apart(given(terms.fixed_term, jnp.arange(p, dtype=jnp.int32)), x.usable),
        random_term=_apart(given(terms.random_term, jnp.arange(q, dtype=jnp.int32)), z.usable),
        fixed_forced=(given(terms.fixed_forced, jnp.zeros(p, bool)) | x.intercept) & x.usable,
        random_forced=given(terms.random_forced, jnp.zeros(q, bool)) & z.usable,
        parent=given(terms.parent, _equal_columns(data)),
        block=block,
    )
    data = data._replace(z=z.apply(data.z))
    within = weight @ (data.z - data.to_rows(z.apply(z_means))) ** 2 / weight.sum()
    varies = term_totals(within, terms.random_term) > 1e-12 * unit**2
    allowed = z.usable & (varies | z.intercept | terms.random_forced | ~jnp.any(z.intercept))
    rows = data.by_subject(weight)
    between_share = jnp.minimum(rows @ (x.apply(means) / unit) ** 2 / rows.sum(), 1.0)
    return Candidates(data, x, z, terms, unit, allowed, means, between_share)


def subject_means(data: Data, side: str) -> Array:
    """Each subject's mean of "x" or of "z"."""
    total = data.by_subject(data.weight)
    share = data.weight / data.to_rows(jnp.where(total > 0, total, 1.0))
    return data.total(
        lambda rows: rows.by_subject(rows.weight[:, None] * getattr(rows, side)), share
    )


def eta_variance(data: Data, family: Family) -> Array:
    """The variance of the responses on the scale of the linear predictor."""
    eta, share = family.start(data.response) - data.offset, data.row_weight / data.row_weight.sum()
    return jnp.maximum(share @ (eta - share @ eta) ** 2, 1e-200)


def start_dispersion(data: Data, family: Family) -> Array:
    """For a scale, the value at which noise makes up half of the variance of the responses."""
    if family.dispersion != "scale":
        return jnp.full((), 1.0 if family.dispersion is None else 0.1)
    share = data.row_weight / data.row_weight.sum()
    typical = jnp.full_like(share, share @ family.start(data.response))
    return share @ family.weight(data.response, typical, 1.0) * eta_variance(data, family) / 2


def _apart(term: Array, usable: Array) -> Array:
    """Label each term by its first usable column, and each unusable column by itself."""
    position = jnp.arange(len(term), dtype=jnp.int32)
    first = jnp.full_like(position, len(term)).at[term].min(jnp.where(usable, position, len(term)))
    return jnp.where(usable, first[term], position)


def _equal_columns(data: Data) -> Array:
    """For each column of z, the column of x that equals it, judged by one irregular sum."""
    probe = data.weight * jnp.cos(jnp.arange(len(data.y)) ** 1.5)
    of_x, of_z = probe @ data.x, probe @ data.z
    order, slack = jnp.argsort(of_x), 1e-11 * jnp.abs(of_z)
    nearest = order[jnp.searchsorted(of_x[order], of_z - slack)]
    return jnp.where(jnp.abs(of_x[nearest] - of_z) < slack, nearest, -1).astype(jnp.int32)
