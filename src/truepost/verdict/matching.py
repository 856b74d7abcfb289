"""Find a posterior's values in a trace, whatever convention named them and whichever it holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from truepost.arrays import Array
from truepost.labels import spelling
from truepost.posterior import Posterior, Variable
from truepost.verdict.draws import Draws

_BY_LABEL, _FROM_0, _FROM_1 = "by label", "counted from 0", "counted from 1"
_BY_POSITION = "by position, since its labels are not the formula's"
_MOST_LISTED = 10
_ROUNDING = 1e-12
# What takes every pair of values takes all of up to so many, and otherwise a sample of so many.
_MOST_PAIRED, _SAMPLE_PAIRED = 2000, 500


@dataclass(frozen=True, eq=False)
class Match[P: Posterior | None]:
    """The draws under the posterior's names, and the part of the posterior that they cover.

    `found` says how each variable was matched. `absent` names the variables with no draws, and
    `ignored` what the trace holds besides.
    """

    draws: Draws
    posterior: P
    found: Mapping[str, str]
    absent: tuple[str, ...]
    ignored: tuple[str, ...]

    @property
    def is_plain(self) -> bool:
        return not self.absent and not any(self.found.values())

    @property
    def may_be_misnamed(self) -> bool:
        return bool(self.absent and self.ignored)

    @property
    def subject(self) -> str:
        """What a verdict is about."""
        return f"The draws of {_listing(list(self.found))} alone" if self.absent else "The draws"

    def __str__(self) -> str:
        found = [f"{name} ({how})" if how else name for name, how in self.found.items()]
        lists = {"Matched": found, "Not in the draws": self.absent, "Not checked": self.ignored}
        return " ".join(f"{title}: {_listing(names)}." for title, names in lists.items() if names)


def match(draws: Draws, posterior: Posterior) -> Match[Posterior]:
    variables = posterior.variables + posterior.scale_variables
    elements, found, ignored = find(draws, variables)
    varying = dict(zip(posterior.labels, posterior.sd > 0, strict=True))
    kept = [label for label in posterior.labels if label in elements and varying[label]]
    scales = [
        scale.name
        for scale in posterior.scales.scalars
        if scale.name in elements and (not scale.dependent or _is_continuous(posterior, scale.name))
    ]
    if not kept and not scales:
        raise _nothing_in_common(draws, posterior)
    if len(kept) < len(posterior.labels):
        posterior = posterior.select(kept)
    arrays = {
        variable.name: _array(variable, elements)
        for variable in (*posterior.variables, *map(Variable, scales))
    }
    absent = tuple(variable.name for variable in variables if variable.name not in found)
    return Match(Draws(arrays, draws.divergences), posterior, found, absent, ignored)


def match_variables(draws: Draws, variables: tuple[Variable, ...]) -> Match[None]:
    """Where there is no posterior. Each element that is found becomes a variable, in order."""
    elements, found, ignored = find(draws, variables)
    labels = [label for variable in variables for label in variable.labels if label in elements]
    arrays = {label: _array(Variable(label), elements) for label in labels}
    absent = tuple(variable.name for variable in variables if variable.name not in found)
    return Match(Draws(arrays, draws.divergences), None, found, absent, ignored)


def find(
    draws: Draws, variables: tuple[Variable, ...]
) -> tuple[dict[str, Array], dict[str, str], tuple[str, ...]]:
    """Each element's (chain, draw) values, how each variable was found, and what else there is.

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
    return elements, found, tuple(ignored)


def few_enough_to_pair(labels: Sequence[str]) -> np.ndarray:
    """The positions of all the labels or, of thousands, of a fixed sample from each variable."""
    if len(labels) <= _MOST_PAIRED:
        return np.arange(len(labels))
    shuffled = pd.Series(labels).sample(frac=1, random_state=0)
    turns = shuffled.groupby(shuffled.str.partition("[")[0]).cumcount()
    return np.sort(turns.sort_values(kind="stable").index.to_numpy()[:_SAMPLE_PAIRED])


def _is_continuous(posterior: Posterior, name: str) -> bool:
    """A Deterministic that is constant, an indicator or clipped has no CDF to score draws by."""
    quantiles = posterior.scales.quantile(name, special.ndtr(np.linspace(-3.4, 3.4, 200)))
    return bool((np.diff(quantiles) > 0).all() and np.ptp(quantiles) > _ROUNDING)


def _readings(variable: Variable, columns: list[str]) -> dict[str, dict[str, str]]:
    """Each way of reading the variable's columns under which all of them are elements of it."""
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
            f"The columns {_listing(list(indices))} do not fit {variable.name}, which has shape "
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
            f"Labels and positions may be confused: the columns {_listing(list(indices))} could be "
            f"{next(iter(ways))}, or be the elements {_listing(variable.labels)}. Name the columns "
            f"as those elements, in that order, or as in {variable.name}.1 to count from 1."
        )
    return {_BY_LABEL: by_label}


def _choose(variable: Variable, ways: Mapping[str, object], counts: set[str]) -> str:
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
        f"The draws hold no variable of the posterior ({_listing(wanted)}); they hold "
        f"{_listing(list(draws.variables)) or 'nothing'}.{''.join(left_out)}"
    )


def _plain(index: str) -> str:
    return ",".join(spelling(part.strip()) for part in index.split(","))


def _listing(names: list[str] | tuple[str, ...]) -> str:
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
