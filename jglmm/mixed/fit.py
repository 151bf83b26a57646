"""One given model, by Laplace's method, adaptive quadrature or PQL, with standard errors."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed import loop
from jglmm.mixed.candidates import Candidates, prepare
from jglmm.mixed.data import Data, Terms
from jglmm.mixed.equations import PQL
from jglmm.mixed.imputation import allow_for
from jglmm.mixed.loop import Estimate
from jglmm.mixed.moments import Moments, conditions_on
from jglmm.mixed.nonresponse import Missing
from jglmm.mixed.refit import Fit, refit
from jglmm.mixed.working import projection, pseudo_response
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import choose, restrict
from jglmm.numerics.status import Status, first_failure

METHODS = ("laplace", "agq", "pql")
MOST_NODE_ROWS = 50_000_000  # quadrature holds several arrays of rows by nodes


def quadrature_nodes(
    n_random: int,
    binary: bool,
    n_rows: int,
    n_subjects: int,
    spread: float = 0.0,
    missing: bool = False,
) -> int:
    """The nodes in each dimension that a refit should use; 1 is Laplace's method.

    Quadrature is used for one effect, and for two or three where Laplace's method is biased:
    binary responses with few rows a subject, or with some `missing`. Large effects need more nodes:
    `spread` is the root mean square of z'b. Large data get fewer.
    """
    if n_random == 1:
        nodes = 25 if binary else 9
    elif n_random in (2, 3) and binary and n_rows < 8 * n_subjects:
        nodes = (7, 5)[n_random - 2] if spread < 2.5 else (25, 11)[n_random - 2]
    elif n_random in (2, 3) and binary and missing:
        nodes = 3
    else:
        return 1
    while nodes > 1 and n_rows * nodes**n_random > MOST_NODE_ROWS // 10:
        nodes -= 2
    return nodes


def nodes_for(family: Family, method: str, nodes: int | None, rows: int, effects: int) -> int:
    """Check the method, and settle the number of nodes in each dimension."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if method != "pql" and family.constant is None:
        raise ValueError(f'{family.name} has no likelihood: use method="pql"')
    if method != "agq":
        return PQL if method == "pql" else 1
    nodes = {1: 25, 2: 9, 3: 7, 4: 5}.get(effects, 3) if nodes is None else nodes
    if nodes < 1 or rows * nodes**effects > MOST_NODE_ROWS:
        raise ValueError(
            f"quadrature needs from 1 to {MOST_NODE_ROWS:,} nodes times rows, but {effects} effects"
            f' make {nodes}^{effects} nodes on {rows:,} rows: use fewer nodes, or method="laplace"'
        )
    return nodes


@jax.jit(static_argnames=("family", "method", "nodes"))
def fit(
    data: Data,
    family: Family,
    terms: Terms = Terms(),
    *,
    method: str = "laplace",
    nodes: int | None = None,
    dispersion: ArrayLike | None = None,
    start: Fit | None = None,
    missing: Missing | None = None,
    moments: Moments | None = None,
    el_level: ArrayLike | None = None,
) -> Fit:
    """Fit the model with every column of `data.x` and `data.z`.

    Args:
        terms: only `block` is read.
        method: "laplace", "agq" (adaptive Gauss-Hermite with `nodes` in each dimension) or "pql".
        dispersion: holds the dispersion at this value.
        start: an earlier fit with the same columns.
        missing: allows for responses that are missing not at random.
        moments: extra moment conditions.
        el_level: also find empirical likelihood intervals for beta at this level; not for PQL.

    The status is COLLINEAR for dependent columns, and SEPARATION if a coefficient is infinite.
    """
    require_float64()
    nodes = nodes_for(family, method, nodes, *data.z.shape)
    if el_level is not None and nodes == PQL:
        raise ValueError('empirical likelihood intervals need method="laplace" or "agq"')
    data, family, status = allow_for(data, family, missing)
    terms = Terms(block=terms.block)
    c = prepare(lax.stop_gradient(data), family, terms)
    first, collinear = _first_estimate(c, family, lax.stop_gradient(start))
    if dispersion is not None and family.dispersion is not None:
        first = first._replace(dispersion=lax.stop_gradient(jnp.asarray(dispersion, float)))
    status = first_failure((collinear, Status.COLLINEAR), (True, status))
    conditions = conditions_on(moments, data, jnp.arange(data.x.shape[1]))
    return refit(
        data, family, terms, first, dispersion is None, status, nodes, conditions, el_level
    )


def _first_estimate(c: Candidates, family: Family, start: Fit | None) -> tuple[Estimate, Array]:
    """Least squares on the pseudo-response, or `start`; and whether any columns are dependent."""
    data, x = c.data, c.x.apply(c.data.x)
    first = loop.start(c, family, x.shape[1], data.z.shape[1])
    working = pseudo_response(data, family, first.eta, first.dispersion)
    q = projection(data, working.weight, x)
    beta = q.inverse @ ((q.weight * working.response) @ x)
    first = first._replace(
        fixed=loop.positions(c.x.usable),
        beta=beta,
        random=loop.positions(c.z.usable),
        factor=jnp.diag(jnp.where(c.z.intercept, 0.5, 0.25) * c.z.usable),
    )
    if start is not None:
        to_z = c.z.from_user()
        root = jnp.linalg.cholesky(
            restrict(to_z @ start.random_cov @ to_z.T, c.z.usable) + 1e-9 * jnp.eye(len(to_z))
        )
        given = first._replace(
            beta=c.x.from_user() @ start.beta,
            factor=root * c.z.usable,
            effects=start.effects @ to_z.T,
            dispersion=start.dispersion,
        )
        first = choose(jnp.isfinite(root.sum() + given.beta.sum()), given, first)
    collinear = _dependent(x, data, c.x.usable) | _dependent(data.z, data, c.z.usable)
    return first, collinear | jnp.any(c.x.redundant) | jnp.any(c.z.redundant)


def _dependent(columns: Array, data: Data, usable: Array) -> Array:
    gram = restrict((data.row_weight[:, None] * columns).T @ columns, usable, 1e-13)
    return ~jnp.all(jnp.diag(jnp.linalg.cholesky(gram)) ** 2 > 1e-11 * jnp.diag(gram))
