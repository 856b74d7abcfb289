"""Integrate over the scales for very many rows, with a few of the quadrature's nodes.

From row to row the integrands are much alike: they span few dimensions. A rule that is exact on
that span needs no more nodes than it has dimensions (Carathéodory), and non-negative least squares
finds one (empirical cubature: Hernández, Caicedo and Ferrer, 2017). Two such rules are fitted to
different rows, and any row on which they differ is done again with every node.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from truepost.arrays import Array, blocks
from truepost.threads import one_blas_thread

TOLERANCE = 1e-10
_PILOT_ROWS = 100
# With fewer rows or nodes than these, fitting the rules would take longer than it saves.
_MANY_ROWS, _MANY_NODES = 2000, 50
# A mixture's temporaries should stay in the processor's cache.
_TEMPORARIES = 20


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule of integration: the positions of some of the quadrature's nodes, and their weights."""

    nodes: np.ndarray
    weights: Array

    @one_blas_thread()
    def apply(self, compute: "OnRows", rows: np.ndarray) -> Array:
        """Call `compute` on blocks of the rows, and join its results on their last axis."""
        parts = blocks(len(rows), min(_TEMPORARIES * len(self.nodes), 4000))
        return np.concatenate([compute(self, rows[part]) for part in parts], axis=-1)

    def shortened(self, integrands: Array) -> "Rule":
        """A rule with few nodes that gives the same integrals of these (K, any) functions."""
        root = np.sqrt(self.weights)
        table = root[:, None] * np.column_stack([np.ones(len(root)), integrands])
        with np.errstate(all="ignore"):
            table /= np.linalg.norm(table, axis=0)
        span, sizes, _ = np.linalg.svd(table[:, np.isfinite(table).all(axis=0)], False)
        span = span[:, sizes > 1e-3 * TOLERANCE]
        try:
            weights = root * optimize.nnls(span.T, span.T @ root)[0]
        except RuntimeError:  # It ran out of iterations.
            return self
        return Rule(self.nodes[weights > 0], weights[weights > 0])


type OnRows = Callable[[Rule, np.ndarray], Array]


@one_blas_thread()
def integrate_rows(
    rule: Rule,
    count: int,
    compute: OnRows,
    integrands: OnRows,
    unit: Callable[[Array], Array | float] = lambda _: 1.0,
) -> Array:
    """Give the (any, count) results of `compute` for all the rows, from few nodes where it can.

    They are within TOLERANCE times their `unit` of what the whole `rule` gives. `integrands` gives
    the (K, any) functions of the nodes that `compute` integrates for some rows.
    """
    rows = np.arange(count)
    if count < _MANY_ROWS or len(rule.nodes) < _MANY_NODES:
        return rule.apply(compute, rows)
    pilots = np.random.default_rng(0).choice(count, (2, _PILOT_ROWS), replace=False)
    first, second = (rule.shortened(integrands(rule, p)).apply(compute, rows) for p in pilots)
    with np.errstate(invalid="ignore"):
        differ = ~(np.abs(first - second) <= TOLERANCE * unit(first)).all(axis=0)
    first[:, differ] = rule.apply(compute, rows[differ])
    return first
