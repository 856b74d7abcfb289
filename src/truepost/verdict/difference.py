"""Is this model the one that I meant? Compare two posteriors, with no sampling."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.labels import align, order_of_dims, spelling
from truepost.posterior import Posterior, Variable
from truepost.wording import listed

_MOST_SHOWN = 5
# Every pair of up to 2,000 values is compared. Of more, the pairs within a sample of 500 are.
_MOST_PAIRED, _SAMPLE_PAIRED = 2000, 500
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
    if not (isinstance(a, Posterior) and isinstance(b, Posterior)):
        raise ValueError(
            "compare_posteriors takes two Posteriors, such as fit.posterior and derive(model), not "
            f"a {type(a).__name__} and a {type(b).__name__}."
        )
    if not tolerance > 0:
        raise ValueError(f"The tolerance must be positive, not {tolerance}.")
    ours, names = {each.name: each for each in a.variables + a.scale_variables}, {}
    for variable in b.variables + b.scale_variables:
        names |= _as_named_in(ours.get(variable.name, variable), variable)
    first, second = _summary(a), _summary(b).rename(index=names)
    if not (shared := [label for label in first.index if label in second.index]):
        raise ValueError(
            f"The posteriors share no name: one begins with {first.index[0]} and the other with "
            f"{second.index[0]}. Give the variables the same names and coordinates."
        )
    paired, in_b = few_enough_to_pair(shared), {new: old for old, new in names.items()}
    both = correlations(a, paired), correlations(b, [in_b.get(label, label) for label in paired])
    tables = _marginal_gaps(first.loc[shared], second.loc[shared]), _correlation_gaps(*both, paired)
    table = pd.concat(tables).sort_values("gap", ascending=False, kind="stable", ignore_index=True)
    for each in (a, b):
        tolerance += each.standard_error * (_BY_QUADRATURE if each.is_exact else _BY_SAMPLING)
    unshared = tuple(first.index.symmetric_difference(second.index, sort=False))
    if a.log_evidence is None or b.log_evidence is None:
        return Difference(table, tolerance, unshared, None)
    return Difference(table, tolerance, unshared, a.log_evidence - b.log_evidence)


def few_enough_to_pair(labels: Sequence[str]) -> Sequence[str]:
    """Give all the labels or, of thousands, a fixed sample from each variable."""
    if len(labels) <= _MOST_PAIRED:
        return labels
    shuffled = pd.Series(labels).sample(frac=1, random_state=0)
    turns = shuffled.groupby(shuffled.str.partition("[")[0]).cumcount()
    return shuffled[turns.sort_values(kind="stable").index[:_SAMPLE_PAIRED]].sort_index().tolist()


def _as_named_in(first: Variable, second: Variable) -> dict[str, str]:
    """Map the second variable's labels to the first's, across orders of dims and types of coords.

    Unlike draws, two models may share only some elements, so a label that one lacks is no error.
    """
    if first is second or len(first.shape) != len(second.shape):
        return {}
    axes = order_of_dims([dim for dim, _ in second.axes], [dim for dim, _ in first.axes])
    for axis, own in enumerate(first.typed_coords if second.typed_coords else ()):
        pair = own, second.typed_coords[axes[axis]]
        for bare, other in (pair, pair[::-1]):
            if isinstance(bare, range):  # Only to refuse labels that could be positions.
                what = f"one model's {first.name}"
                align(bare, [other], what, "the other's", labels=[bare], is_trace=True)
    ours, theirs = ([*product(*(map(spelling, x) for x in v.coords))] for v in (first, second))
    if len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs):
        return {}
    known = dict(zip(ours, first.labels, strict=True))
    keys = (tuple(at[axis] for axis in axes) for at in theirs)
    names = (known.get(key, f"{first.name}[{', '.join(key)}]") for key in keys)
    return dict(zip(second.labels, names, strict=True))


def _summary(posterior: Posterior) -> pd.DataFrame:
    """Summarise, without what a sampler's draws give badly for a scale with a heavy tail."""
    table = posterior.summary()
    if not posterior.scales.effective_size:
        heavy = [each.name for each in posterior.scales.scalars if not each.light_tailed]
        table.loc[heavy, ["mean", "sd", "q95"]] = np.nan
    return table


def _marginal_gaps(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Set two summaries side by side, with each gap in units of the larger sd."""
    one, other = (
        each["sd"].where(np.isfinite(each["sd"]), (each["q95"] - each["q5"]) / _NORMAL_RANGE)
        for each in (first, second)
    )
    gap = (first - second).abs().div(np.fmax(one, other), axis=0).mask(first == second, 0)
    table = pd.DataFrame({"first": first.stack(), "second": second.stack(), "gap": gap.stack()})
    return table.rename_axis(["quantity", "statistic"]).reset_index().dropna(subset="gap")


def _correlation_gaps(first: Array, second: Array, labels: Sequence[str]) -> pd.DataFrame:
    """List, for each quantity, the later one with which its correlations differ most."""
    gaps = np.nan_to_num(np.abs(first - second), nan=-1.0)
    gaps[np.tri(len(gaps), dtype=bool)] = -1.0
    at = np.arange(len(gaps)), gaps.argmax(axis=1)
    pairs = [f"{label} and {labels[j]}" for label, j in zip(labels, at[1].tolist(), strict=True)]
    numbers = {"first": first[at], "second": second[at], "gap": gaps[at]}
    return pd.DataFrame({"quantity": pairs, "statistic": "correlation"} | numbers)[gaps[at] >= 0]


def correlations(posterior: Posterior, wanted: Sequence[str]) -> Array:
    """Give the correlations among some values and scales, with NaN where a variance is 0 or inf."""
    among = set(wanted)
    if len(kept := [x for x in posterior.labels if x in among]) < len(posterior.labels):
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
