"""Find a posterior's values in a trace, whatever convention named them and whichever it holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, product
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from truepost.arrays import Array
from truepost.labels import is_default, spelling
from truepost.posterior import Nodes, Posterior, Posteriors, Variable
from truepost.verdict.draws import Draws, as_labels
from truepost.wording import listed

# What draws can be judged by: a posterior, one for each output, or known marginals by name.
type Reference = Posterior | Posteriors | Mapping[str, Any]

NOTHING_TO_TEST = "Nothing in these draws can be tested: include the free variables."

_BY_LABEL, _FROM_0, _FROM_1 = "by label", "counted from 0", "counted from 1"
_BY_POSITION = "by position, since its labels are not the formula's"
_ROUNDING = 1e-12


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

    def holding(
        self, variables: Sequence[Variable], elements: Mapping[str, Array], posterior: Any = None
    ) -> "Matched":
        """Make a copy of the match that has just these variables as its draws."""
        arrays = {}
        for each in variables:
            values = np.dstack([elements[label] for label in each.labels])
            arrays[each.name] = xr.DataArray(values.reshape(values.shape[:2] + each.shape))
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
    effects = posterior.whole.variables[1:] if posterior.whole else ()
    # The groups' effects are judged given everything else, so only a whole trace has them judged.
    if effects and not matched.absent and all(each.name in draws for each in effects):
        elements, matched = find(draws, variables + effects)
    # Values that are sampled with θ are not Gaussian given it, and are judged as its scalars are.
    varying = (posterior.sd > 0) & (not posterior.values_are_sampled)
    kept = [label for label in compress(posterior.labels, varying) if label in elements]
    scales = [name for name in nodes.names if name in elements and _can_be_scored(nodes, name)]
    if not kept and not scales:
        raise ValueError(NOTHING_TO_TEST) if elements else _nothing_in_common(draws, posterior)
    posterior = posterior if len(kept) == len(varying) else posterior.select(kept)
    held = [*posterior.variables, *map(Variable, scales)]
    held += [each for each in effects if each.name in matched.found]
    return matched.holding(held, elements, posterior)


def says_nothing_more(nodes: Nodes, name: str) -> bool:
    """Tell whether a scale is a Deterministic, or a constant such as a Cholesky factor's zero."""
    i = nodes.names.index(name)
    is_constant = nodes.effective_size > 0 and not np.ptp(nodes.nodes[:, i])
    return nodes.scalars[i].dependent or is_constant


def find(draws: Draws, variables: Sequence[Variable]) -> tuple[dict[str, Array], Matched]:
    """Give each element's (chain, draw) values by its label, and an account of how it was found.

    A variable is one array, or columns such as b[1], b.1, b_1, b[1,2] or b[north].
    """
    own = {variable.name for variable in variables}
    loose = [name for name, array in draws.variables.items() if array.ndim == 2 and name not in own]
    readings = {v: _readings(v, loose) for v in variables if v.name not in draws}
    # Columns that could be counted either way follow those that can be counted only one way.
    counts = {next(iter(ways)) for ways in readings.values() if len(ways) == 1} - {_BY_LABEL}

    found, label_of = {}, {}
    for variable in variables:
        name, labels = variable.name, variable.labels
        if name in draws:
            found[name] = _BY_POSITION if draws.is_labelled_otherwise(variable) else ""
        elif ways := readings[variable]:
            way, *others = ways if len(ways) == 1 or not counts else counts
            if others:
                raise ValueError(
                    f"The columns of {name} could be counted from 0 or from 1: include its first "
                    "or its last element."
                )
            label_of |= {column: label for label, column in ways[way].items()}
            first = next(label for label in labels if label in ways[way])
            some = f"{len(ways[way])} of {len(labels)}, " if len(ways[way]) < len(labels) else ""
            found[name] = f"{some}{way}: {ways[way][first]} is {first}"

    read = draws.elements([*(v for v in variables if v.name in draws), *map(Variable, label_of)])
    elements = {label_of.get(name, name): values for name, values in read.items()}
    unused = (name for name in draws.variables if name not in own and name not in label_of)
    ignored = dict.fromkeys(re.split(r"\[|\.\d", name)[0] for name in unused)
    absent = tuple(variable.name for variable in variables if variable.name not in found)
    return elements, Matched(draws, None, found, absent, tuple(ignored))


def _can_be_scored(nodes: Nodes, name: str) -> bool:
    """Tell whether a scale has a continuous CDF. A constant or a clipped Deterministic has none."""
    if not says_nothing_more(nodes, name):
        return True
    quantiles = nodes.quantile(name, special.ndtr(np.linspace(-3.4, 3.4, 200)))
    return bool((np.diff(quantiles) > 0).all() and np.ptp(quantiles) > _ROUNDING)


def _readings(variable: Variable, columns: list[str]) -> dict[str, dict[str, str]]:
    """Find each way of counting under which all of a variable's columns are elements of it.

    Each way comes with the column of each element, in the order of the columns.
    """
    pattern = re.compile(re.escape(variable.name) + r"(?:\[(.+)\]|((?:\.\d+)+)|((?:__?\d+)+))")
    matches = [each for column in columns if (each := pattern.fullmatch(column))]
    # beta_2 may be a variable of its own: beside beta[1], or where beta is a scalar.
    matches = [each for each in matches if not each[3]] or (matches if variable.shape else [])
    if not matches:
        return {}
    indices = {m[0]: _plain(m[1] or ",".join(re.findall(r"\d+", m[2] or m[3]))) for m in matches}
    shape, ways = variable.shape or (1,), {}
    conventions: dict[str, Any] = {_FROM_0: [range(size) for size in shape]}
    conventions[_FROM_1] = [range(1, size + 1) for size in shape]
    if not all(is_default(as_labels(labels)) for labels in variable.coords):
        conventions[_BY_LABEL] = variable.coords
    for way, coords in conventions.items():
        keys = (_plain(",".join(map(str, at))) for at in product(*coords))
        labels = dict(zip(keys, variable.labels, strict=True))
        if all(index in labels for index in indices.values()):
            ways[way] = {labels[index]: column for column, index in indices.items()}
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
    if ways and by_label not in ways.values() and tuple(by_label) != variable.labels:
        raise ValueError(
            f"Labels and positions may be confused: the columns {listed(indices)} could be "
            f"{next(iter(ways))}, or be the elements {listed(variable.labels)}. Name the columns "
            f"as those elements, in that order, or as in {variable.name}.1 to count from 1."
        )
    return {_BY_LABEL: by_label}


def _nothing_in_common(draws: Draws, posterior: Posterior) -> ValueError:
    wanted = [variable.name for variable in posterior.variables + posterior.scale_variables]
    kind = "exact posterior" if posterior.is_exact else "posterior"
    left_out = [
        f" {name} has no {kind} here: {reason}."
        for name, reason in posterior.omitted.items()
        if any(column == name or column.startswith(f"{name}[") for column in draws.variables)
    ]
    return ValueError(
        f"The draws hold no variable of the posterior ({listed(wanted)}); they hold "
        f"{listed(draws.variables) or 'nothing'}.{''.join(left_out)}"
    )


def _plain(index: str) -> str:
    return ",".join(spelling(part.strip()) for part in index.split(","))
