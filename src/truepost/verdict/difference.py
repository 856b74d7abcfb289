"""Is this model the one that I meant? Compare two posteriors, with no sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.labels import align, order_of_dims, spelling
from truepost.posterior import Posterior, Variable
from truepost.verdict.draws import dims_of
from truepost.verdict.matching import few_enough_to_pair
from truepost.wording import listed

_MOST_SHOWN = 5
# A quantile's error, in sds, can be this many times that of a mean: by quadrature, and by sampling.
_BY_QUADRATURE, _BY_SAMPLING = 30, 10
_NORMAL_RANGE = 3.29  # from the 5% to the 95% quantile, in sds


@dataclass(frozen=True, eq=False)
class Difference:
    """How two posteriors differ.

    `table` has a row for each shared quantity and statistic, the largest `gap` first.
    A gap is in posterior sds, except that of a correlation. `unshared` names what only one
    posterior has, and `log_evidence` is the first's minus the second's, where both have one.
    """

    table: pd.DataFrame
    tolerance: float
    unshared: tuple[str, ...]
    log_evidence: float | None

    @property
    def largest(self) -> float:
        return float(self.table["gap"].max())

    @property
    def same(self) -> bool:
        return self.largest <= self.tolerance

    def __bool__(self) -> bool:
        raise TypeError("A Difference is neither true nor false: use its `same`.")

    def __str__(self) -> str:
        shared = self.table.loc[self.table["statistic"] == "sd", "quantity"].nunique()
        lines = [
            f"The posteriors {'are the same' if self.same else 'differ'}: over {shared} shared "
            f"quantities, the largest gap is {self.largest:.2g} sd."
        ]
        for row in self.table[self.table["gap"] > self.tolerance].to_dict("records")[:_MOST_SHOWN]:
            lines.append(
                f"- {row['quantity']}: the {row['statistic']} is {row['first']:.6g} in the first "
                f"and {row['second']:.6g} in the second."
            )
        if self.unshared:
            lines.append(f"In only one: {listed(self.unshared, _MOST_SHOWN)}.")
        if self.log_evidence is not None:
            lines.append(f"The log evidences differ by {self.log_evidence:.3g}.")
        return "\n".join(lines)


def compare_posteriors(a: Posterior, b: Posterior, *, tolerance: float = 1e-3) -> Difference:
    """Compare the means, sds, quantiles and correlations of the quantities that share a name.

    They are the same if no gap exceeds `tolerance` by more than the posteriors' own errors allow.
    Of more than 2,000 quantities, the correlations are those among a sample of 500.

    Args:
        a: One posterior, such as `fit.posterior`, or what `derive` or `reference` gives.
        b: The other posterior.
        tolerance: The largest gap that counts as none: in posterior sds, or in a correlation.

    >>> import truepost
    >>> rows = {"x": [-1.0, 0.0, 1.0], "y": [0.0, 1.0, 5.0]}
    >>> a, b = (truepost.fit("y ~ x", rows, prior_sd=sd, noise_sd=1).posterior for sd in (1, 2))
    >>> compare_posteriors(a, a).same, compare_posteriors(a, b).same
    (True, False)
    """
    for each in (a, b):
        if not isinstance(each, Posterior):
            raise ValueError(
                "compare_posteriors takes two Posteriors, such as fit.posterior and "
                f"derive(model), not a {type(each).__name__}."
            )
    if not tolerance > 0:
        raise ValueError(f"The tolerance must be positive, not {tolerance}.")
    ours = {variable.name: variable for variable in a.variables + a.scale_variables}
    names: dict[str, str] = {}
    for variable in b.variables + b.scale_variables:
        names |= _as_named_in(ours.get(variable.name, variable), variable)
    first, second = _summary(a), _summary(b).rename(index=names)
    shared = [label for label in first.index if label in second.index]
    if not shared:
        raise ValueError(
            f"The posteriors share no name: one begins with {first.index[0]} and the other with "
            f"{second.index[0]}. Give the variables the same names and coordinates."
        )
    unshared = tuple(first.index.symmetric_difference(second.index, sort=False))
    paired = [shared[i] for i in few_enough_to_pair(shared)]
    in_second: dict[Any, Any] = {new: old for old, new in names.items()}
    both = correlations(a, paired), correlations(b, [in_second.get(x, x) for x in paired])
    table = pd.concat(
        [_marginals(first.loc[shared], second.loc[shared]), _largest_gaps(*both, paired)]
    )
    evidences = a.log_evidence, b.log_evidence
    return Difference(
        table.sort_values("gap", ascending=False, kind="stable", ignore_index=True),
        tolerance + _allowance(a) + _allowance(b),
        unshared,
        None if evidences[0] is None or evidences[1] is None else evidences[0] - evidences[1],
    )


def _as_named_in(first: Variable, second: Variable) -> dict[str, str]:
    """Map the second variable's labels to the first's, across orders of dims and types of coords.

    Unlike draws, two models may share only some elements, so a label that one lacks is no error.
    """
    if first is second or len(first.shape) != len(second.shape):
        return {}
    axes = order_of_dims(dims_of(second), dims_of(first))
    for axis, own in enumerate(first.typed_coords if second.typed_coords else ()):
        pair = own, second.typed_coords[axes[axis]]
        for bare, other in (pair, pair[::-1]):
            if isinstance(bare, range):  # Only to refuse labels that could be positions.
                what = f"one model's {first.name}"
                align(bare, [other], what, "the other's", labels=[bare], is_trace=True)
    ours, theirs = (
        list(product(*(map(spelling, labels) for labels in each.coords)))
        for each in (first, second)
    )
    if len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs):
        return {}
    names = dict(zip(ours, first.labels, strict=True))
    keys = (tuple(at[axis] for axis in axes) for at in theirs)
    return {
        label: names.get(key, f"{first.name}[{', '.join(key)}]")
        for label, key in zip(second.labels, keys, strict=True)
    }


def _summary(posterior: Posterior) -> pd.DataFrame:
    """Summarise, without what a sampler's draws give badly for a scale with a heavy tail."""
    table = posterior.summary()
    if not posterior.scales.effective_size:
        heavy = [each.name for each in posterior.scales.scalars if not each.light_tailed]
        table.loc[heavy, ["mean", "sd", "q95"]] = np.nan
    return table


def _allowance(posterior: Posterior) -> float:
    return posterior.standard_error * (_BY_QUADRATURE if posterior.is_exact else _BY_SAMPLING)


def _marginals(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Set two summaries side by side, with each gap in units of the larger sd."""

    def unit(table: pd.DataFrame) -> Array:
        sd, width = table["sd"].to_numpy(), (table["q95"] - table["q5"]).to_numpy()
        return np.where(np.isfinite(sd), sd, width / _NORMAL_RANGE)

    gap = (first - second).abs().div(np.fmax(unit(first), unit(second)), axis=0)
    each = {"first": first, "second": second, "gap": gap.mask(first == second, 0)}
    table = pd.DataFrame({name: values.stack() for name, values in each.items()})
    return table.rename_axis(["quantity", "statistic"]).reset_index().dropna(subset="gap")


def _largest_gaps(first: Array, second: Array, shared: list[str]) -> pd.DataFrame:
    """List, for each quantity, its correlation on which the two posteriors differ most."""
    gaps = np.nan_to_num(np.abs(first - second), nan=-1.0)
    np.fill_diagonal(gaps, -1.0)
    pairs = {tuple(sorted((i, int(j)))) for i, j in enumerate(gaps.argmax(axis=1))}
    rows = [
        (f"{shared[i]} and {shared[j]}", "correlation", first[i, j], second[i, j], gaps[i, j])
        for i, j in sorted(pairs)
        if gaps[i, j] >= 0
    ]
    columns = ["quantity", "statistic", "first", "second", "gap"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[2:], float))


def correlations(posterior: Posterior, wanted: Sequence[str]) -> Array:
    """Give the correlations among some values and scales, with NaN where a variance is 0 or inf."""
    among = set(wanted)
    kept = [label for label in posterior.labels if label in among]
    if len(kept) < len(posterior.labels):
        posterior = posterior.select(kept)
    scales, size = posterior.scales, len(posterior.labels)
    means = np.hstack([posterior.at_nodes.means, scales.nodes])
    centred = means - scales.weights @ means
    covariance = (centred.T * scales.weights) @ centred
    covariance[:size, :size] = posterior.covariance
    sd = np.append(posterior.sd, [posterior.scale_moments(name)[1] for name in scales.names])
    sd = np.where(np.isfinite(sd) & (sd > 0), sd, np.nan)
    at = pd.Index([*posterior.labels, *scales.names]).get_indexer(pd.Index(wanted))
    return (covariance / np.outer(sd, sd))[np.ix_(at, at)]
