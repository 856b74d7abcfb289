"""A checked trace, as scalars that are named as the check names them, each with its marginal."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from truepost.arrays import Array
from truepost.posterior import Posterior, Posteriors, Variable
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.matching import Matched, Reference, match

_MOST_MINOR = 6


class Quantity(NamedTuple):
    """One scalar's (chain, draw) values, with its `density` and `quantile` under any reference."""

    draws: Array
    density: Callable[[Array], Array] | None = None
    quantile: Callable[[float], Any] | None = None
    is_scale: bool = False


@dataclass(frozen=True, eq=False)
class Sampled:
    """Draws, what they were checked against, and the result.

    `minor` gives short names to a latent term's weights, which mean nothing one by one.
    """

    trace: Any
    reference: Reference | Matched
    verdict: Verdict
    minor: Mapping[str, str] = field(default_factory=dict)

    def group(self, name: str) -> xr.Dataset:
        """Give a group of the trace, which is empty if there is none."""
        if isinstance(self.trace, xr.DataTree) and name in self.trace.children:
            return self.trace.children[name].to_dataset()
        return xr.Dataset()

    @cached_property
    def _found(self) -> dict[str, Quantity]:
        return dict(quantities(Draws.of(self.trace), self.reference))

    @cached_property
    def _worst_first(self) -> list[str]:
        """Put failures first, then the scales, which are hardest to sample, then large errors."""
        table = self.verdict.comparisons
        errors = table["z"].abs().fillna(0).groupby(table["quantity"]).max().to_dict()
        failed = set(table.loc[table["flagged"], "quantity"])

        def rank(label: str) -> tuple[bool, bool, bool, float]:
            is_scale = self._found[label].is_scale and label not in failed
            return label in failed, is_scale, label not in self.minor, errors.get(label, 0)

        return sorted(self._found, key=rank, reverse=True)

    @cached_property
    def hidden(self) -> set[str]:
        """The minor quantities that the page leaves out, which are all but the worst few."""
        return set([label for label in self._worst_first if label in self.minor][_MOST_MINOR:])

    def worst(self, most: int | None = None, with_density: bool = False) -> dict[str, Quantity]:
        """Give the `most` worst quantities that are not hidden, by name and in their own order."""
        labels = [label for label in self._worst_first if label not in self.hidden]
        chosen = set([x for x in labels if self._found[x].density or not with_density][:most])
        return {self.minor.get(x, x): each for x, each in self._found.items() if x in chosen}

    @cached_property
    def summary(self) -> pd.DataFrame:
        """ArviZ's summary by name. ArviZ sees only numbers, so that no name can trouble it."""
        shown = self.worst()
        values = np.stack([each.draws for each in shown.values()], axis=-1)
        draws = xr.Dataset({"value": (("chain", "draw", "quantity"), values)})
        with np.errstate(all="ignore"):
            table: Any = azs.summary(draws, ci_prob=0.9, ci_kind="eti", round_to="none")
        table = pd.DataFrame(table).set_axis(list(shown))
        return table.assign(least_ess=table[["ess_bulk", "ess_tail"]].min(axis=1))


def quantities(draws: Draws, reference: Reference | Matched) -> Iterator[tuple[str, Quantity]]:
    """Label the reference's quantities that the draws hold, but for functions of θ alone."""
    if isinstance(reference, Posterior):
        reference = match(draws, reference)
    if isinstance(reference, Posteriors):
        names = list(reference.outputs)
        for name, posterior in reference.outputs.items():
            own = draws.of_output(name, names, posterior.variables + posterior.scale_variables)
            yield from ((f"{name}: {label}", each) for label, each in quantities(own, posterior))
    elif not isinstance(reference, Matched):
        yield from _of_marginals(draws, reference)
    elif reference.posterior is None:
        yield from ((name, Quantity(x.to_numpy())) for name, x in reference.draws.variables.items())
    else:
        yield from _of_posterior(reference.draws, reference.posterior)


def _of_posterior(draws: Draws, posterior: Posterior) -> Iterator[tuple[str, Quantity]]:
    identity: Any = sparse.eye_array(len(posterior.labels), format="csr")
    marginals, scales = posterior.marginals(identity), posterior.scales

    def density(i: int, x: Array) -> Array:
        return np.exp(marginals[[i]].log_density(x[:, None]))[:, 0]

    def quantile(i: int, probability: float) -> float:
        return float(marginals[[i]].quantile(probability)[0])

    columns = [c for each in posterior.variables for c in np.moveaxis(draws.values(each), -1, 0)]
    for i, (label, values) in enumerate(zip(posterior.labels, columns, strict=True)):
        if posterior.smooth[i]:
            yield label, Quantity(values, partial(density, i), partial(quantile, i))
    for name in (name for name in scales.names if name in draws):
        values = draws.values(Variable(name))[..., 0]
        known = partial(scales.density, name) if scales.effective_size else None
        yield name, Quantity(values, known, partial(scales.quantile, name), is_scale=True)


def _of_marginals(draws: Draws, reference: Mapping[str, Any]) -> Iterator[tuple[str, Quantity]]:
    """A frozen distribution with array parameters holds one marginal for each element."""

    def density(known: Any, shape: tuple[int, ...], j: int, x: Array) -> Array:
        return known.pdf(x.reshape(-1, *[1] * len(shape))).reshape(len(x), -1)[:, j]

    def quantile(known: Any, j: int, probability: float) -> float:
        return float(np.ravel(known.ppf(probability))[j])

    for name, known in reference.items():
        if name in draws:
            shape = np.shape(known.ppf(0.5))
            variable = Variable(name, tuple(tuple(map(str, range(size))) for size in shape))
            values = draws.values(variable)
            for j, label in enumerate(variable.labels):
                exact = partial(density, known, shape, j), partial(quantile, known, j)
                yield label, Quantity(values[..., j], *exact)
