"""Which rows to measure next: one after another, each to remove the most epistemic variance.

Let C be the posterior covariance of the means at the N candidates, and sᵢ the expected noise
variance at candidate i. Whatever is seen there, measuring it leaves

    C − CᵢCᵢᵀ / (Cᵢᵢ + sᵢ),   and so removes   Σⱼ Cᵢⱼ² / (Cᵢᵢ + sᵢ) / N

from the average variance (Cohn, Ghahramani and Jordan, 1996). That is exact for a Gaussian. For a
mixture it is what the best linear use of the new values removes, and the posterior mean is the best
use of any kind. So the running total is a lower bound on what is expected to go, and equals it
where the posterior mean is linear in y, as under a flat prior with σ learned.

C is only ever held as ZZᵀ, where Z has a row for each candidate.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from truepost.analytic.state import State
from truepost.arrays import Array, blocks
from truepost.effects.predictions import predict_each
from truepost.effects.results import beside, with_notes
from truepost.posterior import LinearPrediction
from truepost.tables.frames import TableLike, Weights, as_frame, row_name

if TYPE_CHECKING:
    from truepost.regression import Fit

MAX_ROWS = 10_000
MAX_VALUES = 50_000_000  # candidates × design columns × responses

_TIE = 1e-9
# Sums that have fallen so far by subtraction are worked out afresh.
_WORN = 1e-4
_NOTABLE_SHARE = 0.01


def plan(
    fit: Fit,
    candidates: TableLike,
    n: int,
    *,
    weights: Weights = None,
    se: Weights = None,
    new_group: bool = False,
) -> pd.DataFrame:
    """Choose the rows to measure next, and say how much epistemic variance each removes.

    Args:
        candidates: The rows that could be measured, which are also where you want to predict.
        n: How many to choose. A row may be chosen more than once.
        weights: The candidates' precisions, as in `predict`.
        se: Their standard errors, as in `predict`.
        new_group: Whether they are all in one new group, as in `predict`.

    >>> import truepost
    >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=1)
    >>> result.plan({"x": [0, 1, 4]}, 1)["x"].tolist()
    [4]
    """
    frame, state = as_frame(candidates), fit.state
    require_plannable(state, len(frame), n)
    parts = list(predict_each(fit, candidates, weights, se, new_group).values())
    for part in parts:
        _require_usable(part, frame)
    outputs = [Uncertainty(part.epistemic_root(), part.aleatoric_variance) for part in parts]
    chosen, removed = [], np.empty((n, len(parts)))
    for step in range(n):
        # Responses have their own units, so each counts by the share of its variance that goes.
        shares = np.sum([each.gains() / (each.initial_variance or 1) for each in outputs], axis=0)
        chosen.append(int(np.argmax(shares >= (1 - _TIE) * shares.max())))  # the first of a tie
        removed[step] = [each.measure(chosen[-1]) for each in outputs]
    names = [f"{y}_variance_removed" for y in state.features.responses]
    columns = dict(zip(names if names[1:] else ["variance_removed"], removed.T, strict=True))
    notes = _notes(state, parts, removed.sum(axis=0))
    return with_notes(beside(frame.iloc[chosen], columns), notes)


def require_plannable(state: State, candidates: int, n: Any) -> None:
    """Refuse a plan of `n` rows from so many `candidates`, before any of them need be held."""
    state.model.family.require_conjugate("A plan")
    most = MAX_VALUES // (len(state.features.names) * len(state.features.responses))
    if isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= int(n) <= MAX_ROWS:
        raise ValueError(f"A plan has from 1 to the limit of {MAX_ROWS:,} rows, not {n!r:.80}.")
    if state.model.correlation:
        raise ValueError(
            "A plan takes each new row's noise as independent, but under ar(...) it is tied to its "
            "neighbours' in time, so the plan would overstate what a row tells: fit without ar."
        )
    if not 0 < candidates <= most:
        raise ValueError(
            f"There are {candidates or 'no'} candidates, and a plan for this fit takes from 1 to "
            f"the limit of {most:,}: give a grid or a sample of that size."
        )


class Uncertainty:
    """What one response leaves unknown at the candidates: C = root·rootᵀ. It takes over `root`.

    The root's columns may stand for anything, such as weights and the effects of groups.
    """

    def __init__(self, root: Array, noise: Array) -> None:
        self._root, self._noise = root, noise
        self.initial_variance = float(np.vdot(root, root)) / len(root)
        self._start_afresh()

    def gains(self) -> Array:
        """Give the average variance that measuring each candidate would remove."""
        variances = np.einsum("ij,ij->i", self._root, self._root)
        return self._squares / (variances + self._noise) / len(self._root)

    def measure(self, i: int) -> float:
        """Take in a measurement at candidate i, by Potter's update of a root, and give its gain."""
        root, row = self._root, self._root[i].copy()
        column, total = root @ row, row @ row + self._noise[i]
        share = column / total
        self._squares -= share * (2 * (root @ (column @ root)) - share * (column @ column))
        step = column / (total + np.sqrt(total) * np.sqrt(self._noise[i]))
        for part in blocks(len(root), 20 * len(row)):
            root[part] -= np.outer(step[part], row)
        if self._squares.max() < _WORN * self._largest:
            self._start_afresh()
        return float(share @ column) / len(root)

    def _start_afresh(self) -> None:
        """Work out Σⱼ Cᵢⱼ² for each candidate i from the root, free of accumulated rounding."""
        root, gram = self._root, self._root.T @ self._root
        parts = (root[part] for part in blocks(*root.shape))
        self._squares = np.concatenate([np.einsum("ij,ij->i", z @ gram, z) for z in parts])
        self._largest = self._squares.max()


def _require_usable(prediction: LinearPrediction, frame: pd.DataFrame) -> None:
    noise, mend = prediction.aleatoric_variance, "fill it in, or remove that row"
    faults = {
        f"has a missing predictor; {mend}": np.isnan(prediction.mean),
        f"has a weight that is missing or 0; {mend}": np.isnan(noise),
        "has no noise; give the standard error that it would have": noise == 0,
        "has an infinite variance under the default prior; fit with more rows, or with a prior "
        "sd": np.isinf(prediction.variance),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise ValueError(f"The candidate at {row_name(frame, int(rows.argmax()))} {fault}.")


def _notes(state: State, parts: Sequence[LinearPrediction], removed: Array) -> Iterator[str]:
    at_most = "at most " if parts[0].posterior.scales.names else ""
    for name, part, gone in zip(state.features.responses, parts, removed, strict=True):
        before, fixed = part.epistemic_variance.mean(), part.unexpressed_variance.mean()
        yield (
            f"Averaged over the candidates, the epistemic variance of {name} is {before:.4g}. "
            f"These rows are expected to leave {at_most}{max(before - gone, 0):.4g}."
        )
        if fixed > _NOTABLE_SHARE * before:
            yield (
                f"No update can remove {fixed / before:.0%} of it, which the gp term's centres "
                "cannot express: to plan for that too, fit with centres=[...] among the candidates."
            )
