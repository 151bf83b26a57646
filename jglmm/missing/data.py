"""Independent rows whose covariates are always seen and whose response may not be."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jglmm.numerics.precision import require_float64


class Data(NamedTuple):
    """n rows. Build it with `make_data`. A row of weight zero is padding, and changes no result."""

    y: Array  # (n,) or (n, d); read only where responded or followed up
    x: Array  # (n, k) the columns, intercept included, that predict y and responding
    responded: Array  # (n,) bool: delta
    followed_up: Array | None  # (n,) bool: gamma, a nonrespondent whose y was obtained later
    weight: Array  # (n,) frequencies
    design: Array | None = None  # (n, j) the covariates that the target sees; None means x
    instruments: Array | None = None  # (n, i) further columns that predict y, but not responding


def make_data(
    y: ArrayLike,
    x: ArrayLike,
    responded: ArrayLike | None = None,
    followed_up: ArrayLike | None = None,
    *,
    weight: ArrayLike = 1.0,
    design: ArrayLike | None = None,
    instruments: ArrayLike | None = None,
) -> Data:
    """Check shapes and fill in defaults.

    By default a row responded if its y is not NaN and it was not followed up.
    """
    require_float64()
    y = jnp.asarray(y, float)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must have shape (n,) or (n, d), not {y.shape}")

    def rows(name: str, value: ArrayLike, kind: type, ndim: int) -> Array:
        array = jnp.asarray(value, kind)
        if array.ndim != ndim or len(array) != len(y):
            wanted = f"({len(y)},)" if ndim == 1 else f"({len(y)}, columns)"
            raise ValueError(f"{name} must have shape {wanted}, not {array.shape}")
        return array

    flags = None if followed_up is None else rows("followed_up", followed_up, bool, 1)
    if responded is None:
        responded = ~jnp.isnan(y.reshape(len(y), -1)).all(axis=1)
        responded = responded if flags is None else responded & ~flags
    return Data(
        y=y,
        x=rows("x", x, float, 2),
        responded=rows("responded", responded, bool, 1),
        followed_up=flags,
        weight=jnp.broadcast_to(jnp.asarray(weight, float), len(y)),
        design=None if design is None else rows("design", design, float, 2),
        instruments=None if instruments is None else rows("instruments", instruments, float, 2),
    )


class Respondents(NamedTuple):
    """What the respondents' model is fitted to. Other rows have weight zero."""

    y: Array  # (n, d)
    x: Array  # (n, k) with the instruments last
    weight: Array  # (n,)


class Sample(NamedTuple):
    """`Data` with every default filled in, in the symbols of the method."""

    y: Array  # (n, d), with a respondent's value standing in wherever it is unseen
    x: Array  # the respondents' model's columns
    h: Array  # the response model's columns
    design: Array
    delta: Array  # (n,) 0 or 1
    gamma: Array  # (n,) 0 or 1
    weight: Array

    @property
    def respondents(self) -> Respondents:
        return Respondents(self.y, self.x, self.weight * self.delta)

    @property
    def n_followed_up(self) -> Array:
        return self.weight @ self.gamma

    @property
    def n_nonrespondents(self) -> Array:
        return self.weight @ (1 - self.delta)


def as_sample(data: Data) -> Sample:
    """Fill in the defaults, and put out of reach every y that was not seen."""
    y = jnp.asarray(data.y, float).reshape(len(data.y), -1)
    delta = jnp.asarray(data.responded, bool)
    gamma = ~delta & (False if data.followed_up is None else jnp.asarray(data.followed_up, bool))
    counted = data.weight != 0
    stand_in = jax.lax.stop_gradient(y[jnp.argmax(delta & counted)])
    y = jnp.where(((delta | gamma) & counted)[:, None], y, stand_in)
    x = data.x if data.instruments is None else jnp.hstack([data.x, data.instruments])
    design = data.x if data.design is None else data.design
    return Sample(y, x, data.x, design, delta.astype(float), gamma.astype(float), data.weight)


def one_response(y: Array) -> Array:
    """A row's (d,) response as a user's function sees it: a scalar if d is 1."""
    return y[0] if y.shape == (1,) else y
