"""Find a posterior's values in a trace, whatever convention named them and whichever it holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from truepost.arrays import Array
from truepost.labels import spelling
from truepost.posterior import Nodes, Posterior, Posteriors, Variable
from truepost.verdict.draws import Draws
from truepost.wording import listed

# What draws can be judged by: a posterior, one for each output, or known marginals by name.
type Reference = Posterior | Posteriors | Mapping[str, Any]

NOTHING_TO_TEST = "Nothing in these draws can be tested: include the free variables."

_BY_LABEL, _FROM_0, _FROM_1 = "by label", "counted from 0", "counted from 1"
_BY_POSITION = "by position, since its labels are not the formula's"
_ROUNDING = 1e-12
# Every pair of up to 2,000 values is compared. Of more, the pairs within a sample of 500 are.
_MOST_PAIRED, _SAMPLE_PAIRED = 2000, 500


@dataclass(frozen=True, eq=False)
class Matched:
    """The draws under the posterior's names, and the part of the posterior that they cover.

    `posterior` is a `Reference`, or None where there is none. `found` says how each variable was
    matched. `absent` names the variables with no draws, and `ignored` what the trace holds besides.
    """

    draws: Draws
    posterior: Any
    found: Mapping[str, str] = field(default_factory=dict)
    absent: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    @property
    def notes(self) -> list[str]:
        """A note of what was matched, unless every variable was found under its own name."""
        return [str(self)] if self.absent or any(self.found.values()) else []

    @property
    def may_be_misnamed(self) -> bool:
        return bool(self.absent and self.ignored)

    @property
    def subject(self) -> str:
        """The words with which a verdict names what it is about."""
        return f"The draws of {listed(self.found)} alone" if self.absent else "The draws"

    def holding(
        self, variables: Sequence[Variable], elements: Mapping[str, Array], posterior: Any = None
    ) -> "Matched":
        """Make a copy of the match that has just these variables as its draws."""
        arrays = {variable.name: _array(variable, elements) for variable in variables}
        return replace(self, draws=Draws(arrays, self.draws.divergences), posterior=posterior)

    def __str__(self) -> str:
        found = [f"{name} ({how})" if how else name for name, how in self.found.items()]
        lists = {"Matched": found, "Not in the draws": self.absent, "Not checked": self.ignored}
        return " ".join(f"{title}: {listed(names)}." for title, names in lists.items() if names)


def match(draws: Draws, posterior: Reference) -> Matched:
    """Pair draws with a posterior. Other references need the draws under their own names."""
    if not isinstance(posterior, Posterior):
        return Matched(draws, posterior)
    variables, nodes = posterior.variables + posterior.scale_variables, posterior.scales
    elements, matched = find(draws, variables)
    effects: Sequence[Variable] = posterior.whole.variables[1:] if posterior.whole else ()
    # The groups' effects are judged given everything else, so only a whole trace has them judged.
    if effects and not matched.absent and all(each.name in draws for each in effects):
        elements, matched = find(draws, (*variables, *effects))
    else:
        effects = ()
    varying = dict(zip(posterior.labels, posterior.sd > 0, strict=True))
    # Values that are sampled with θ are not Gaussian given it, and are judged as its scalars are.
    kept = [label for label, varies in varying.items() if varies and label in elements]
    kept = [] if posterior.values_are_sampled else kept
    scales = [name for name in nodes.names if name in elements and _can_be_scored(nodes, name)]
    if not kept and not scales:
        raise ValueError(NOTHING_TO_TEST) if elements else _nothing_in_common(draws, posterior)
    if len(kept) < len(varying):
        posterior = posterior.select(kept)
    return matched.holding(
        [*posterior.variables, *effects, *map(Variable, scales)], elements, posterior
    )


def says_nothing_more(nodes: Nodes, name: str) -> bool:
    """Tell whether a scale is a Deterministic, or a constant such as a Cholesky factor's zero."""
    i = nodes.names.index(name)
    return nodes.scalars[i].dependent or bool(
        nodes.effective_size and not np.ptp(nodes.nodes[:, i])
    )


def find(draws: Draws, variables: Sequence[Variable]) -> tuple[dict[str, Array], Matched]:
    """Give each element's (chain, draw) values by its label, and an account of how it was found.

    A variable is one array, or columns such as b[1], b.1, b_1, b[1,2] or b[north].
    """
    own = {variable.name for variable in variables}
    loose = [name for name, array in draws.variables.items() if array.ndim == 2 and name not in own]
    readings = {v: _readings(v, loose) for v in variables if v.name not in draws}
    # Columns that could be counted either way follow those that can be counted only one way.
    counts = {next(iter(ways)) for ways in readings.values() if len(ways) == 1} - {_BY_LABEL}

    elements: dict[str, Array] = {}
    found, used = {}, set(own)
    for variable in variables:
        if variable.name in draws:
            values = np.moveaxis(draws.values(variable), -1, 0)
            elements |= dict(zip(variable.labels, values, strict=True))
            found[variable.name] = _BY_POSITION * draws.is_labelled_otherwise(variable)
        elif ways := readings[variable]:
            way = _choose(variable, ways, counts)
            for column, label in ways[way].items():
                elements[label] = draws.values(Variable(column))[..., 0]
            used |= ways[way].keys()
            column_of, count = {label: name for name, label in ways[way].items()}, len(ways[way])
            label = next(label for label in variable.labels if label in column_of)
            some = f"{count} of {len(variable.labels)}, " if count < len(variable.labels) else ""
            found[variable.name] = f"{some}{way}: {column_of[label]} is {label}"

    if len({values.shape for values in elements.values()}) > 1:
        raise ValueError("Every variable must have the same numbers of chains and draws.")
    ignored = dict.fromkeys(re.split(r"\[|\.\d", n)[0] for n in draws.variables if n not in used)
    absent = tuple(variable.name for variable in variables if variable.name not in found)
    return elements, Matched(draws, None, found, absent, tuple(ignored))


def few_enough_to_pair(labels: Sequence[str]) -> np.ndarray:
    """Give the positions of all the labels or, of thousands, a fixed sample from each variable."""
    if len(labels) <= _MOST_PAIRED:
        return np.arange(len(labels))
    shuffled = pd.Series(labels).sample(frac=1, random_state=0)
    turns = shuffled.groupby(shuffled.str.partition("[")[0]).cumcount()
    return np.sort(turns.sort_values(kind="stable").index.to_numpy()[:_SAMPLE_PAIRED])


def _can_be_scored(nodes: Nodes, name: str) -> bool:
    """Tell whether a scale has a continuous CDF. A constant or a clipped Deterministic has none."""
    if not says_nothing_more(nodes, name):
        return True
    quantiles = nodes.quantile(name, special.ndtr(np.linspace(-3.4, 3.4, 200)))
    return bool((np.diff(quantiles) > 0).all() and np.ptp(quantiles) > _ROUNDING)


def _readings(variable: Variable, columns: list[str]) -> dict[str, dict[str, str]]:
    """Find each way of counting under which all of a variable's columns are elements of it."""
    pattern = re.compile(re.escape(variable.name) + r"(?:\[(.+)\]|((?:\.\d+)+)|((?:__?\d+)+))")
    matches = [each for column in columns if (each := pattern.fullmatch(column))]
    # beta_2 may be a variable of its own: beside beta[1], or where beta is a scalar.
    matches = [each for each in matches if not each[3]] or (matches if variable.shape else [])
    if not matches:
        return {}
    indices = {m[0]: _plain(m[1] or ",".join(re.findall(r"\d+", m[2] or m[3]))) for m in matches}
    shape = variable.shape or (1,)
    conventions = {
        _FROM_0: [range(size) for size in shape],
        _FROM_1: [range(1, size + 1) for size in shape],
    }
    positional = all(labels == tuple(map(str, range(len(labels)))) for labels in variable.coords)
    named = {} if positional else {_BY_LABEL: variable.coords}
    ways = {}
    for way, coords in (named | conventions).items():
        keys = (_plain(",".join(map(str, at))) for at in product(*coords))
        labels = dict(zip(keys, variable.labels, strict=True))
        if all(index in labels for index in indices.values()):
            ways[way] = {column: labels[index] for column, index in indices.items()}
    if not ways:
        raise ValueError(
            f"The columns {listed(indices)} do not fit {variable.name}, which has shape "
            f"{variable.shape}, whether they are counted from 0 or from 1."
        )
    if len(set(indices.values())) < len(indices):
        raise ValueError(f"Two columns name the same element of {variable.name}: remove one.")
    if _FROM_1 in ways and all(each[2] for each in matches):  # Dots are Stan's, which counts so.
        return {_FROM_1: ways[_FROM_1]}
    if (by_label := ways.pop(_BY_LABEL, None)) is None:
        return ways
    in_own_order = tuple(by_label.values()) == variable.labels
    if ways and by_label not in ways.values() and not in_own_order:
        raise ValueError(
            f"Labels and positions may be confused: the columns {listed(indices)} could be "
            f"{next(iter(ways))}, or be the elements {listed(variable.labels)}. Name the columns "
            f"as those elements, in that order, or as in {variable.name}.1 to count from 1."
        )
    return {_BY_LABEL: by_label}


def _choose(variable: Variable, ways: Mapping[str, object], counts: set[str]) -> str:
    """Choose a way of counting. If there are two, follow the other variables' `counts`."""
    if len(ways) == 1:
        return next(iter(ways))
    if len(counts) == 1:
        return next(iter(counts))
    raise ValueError(
        f"The columns of {variable.name} could be counted from 0 or from 1: include its first or "
        "its last element."
    )


def _array(variable: Variable, elements: Mapping[str, Array]) -> xr.DataArray:
    values = np.stack([elements[label] for label in variable.labels], axis=-1)
    dims = ["chain", "draw", *(f"{variable.name}_{i}" for i in range(len(variable.shape)))]
    return xr.DataArray(values.reshape(values.shape[:2] + variable.shape), dims=dims)


def _nothing_in_common(draws: Draws, posterior: Posterior) -> ValueError:
    wanted = [variable.name for variable in posterior.variables + posterior.scale_variables]
    left_out = [
        f" {name} has no {'exact ' * posterior.is_exact}posterior here: {reason}."
        for name, reason in posterior.omitted.items()
        if any(column == name or column.startswith(f"{name}[") for column in draws.variables)
    ]
    return ValueError(
        f"The draws hold no variable of the posterior ({listed(wanted)}); they hold "
        f"{listed(draws.variables) or 'nothing'}.{''.join(left_out)}"
    )


def _plain(index: str) -> str:
    return ",".join(spelling(part.strip()) for part in index.split(","))
