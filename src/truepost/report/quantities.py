"""Pair each scalar in a trace with its marginal distribution, named as the check names it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from truepost.arrays import Array
from truepost.posterior import Posterior, Posteriors, Variable
from truepost.verdict.draws import Draws
from truepost.verdict.matching import Matched, Reference, match


@dataclass(frozen=True, eq=False)
class Quantity:
    """One scalar's (chain, draw) values, with its `density` and `quantile` under any reference."""

    label: str
    draws: Array
    density: Callable[[Array], Array] | None
    quantile: Callable[[float], Any] | None
    is_scale: bool = False


def quantities(draws: Draws, reference: Reference | Matched) -> list[Quantity]:
    """The reference's quantities that the draws hold, but for functions of θ alone."""
    if isinstance(reference, Posterior):
        reference = match(draws, reference)
    if isinstance(reference, Matched):
        draws, posterior = reference.draws, reference.posterior
        if posterior is None:
            return [Quantity(name, x.to_numpy(), None, None) for name, x in draws.variables.items()]
        return [*_of_values(draws, posterior), *_of_scales(draws, posterior)]
    if not isinstance(reference, Posteriors):
        return [*_of_marginals(draws, reference)]
    found, names = [], [*reference.outputs]
    for name, posterior in reference.outputs.items():
        own = draws.of_output(name, names, posterior.variables + posterior.scale_variables)
        found += [replace(q, label=f"{name}: {q.label}") for q in quantities(own, posterior)]
    return found


def _of_values(draws: Draws, posterior: Posterior) -> Iterator[Quantity]:
    identity: Any = sparse.eye_array(len(posterior.labels), format="csr")
    marginals = posterior.marginals(identity)

    def density(i: int, x: Array) -> Array:
        return np.exp(marginals[[i]].log_density(x[:, None]))[:, 0]

    def quantile(i: int, probability: float) -> float:
        return float(marginals[[i]].quantile(probability)[0])

    columns = [c for each in posterior.variables for c in np.moveaxis(draws.values(each), -1, 0)]
    for i, (label, values) in enumerate(zip(posterior.labels, columns, strict=True)):
        if posterior.smooth[i]:
            yield Quantity(label, values, partial(density, i), partial(quantile, i))


def _of_scales(draws: Draws, posterior: Posterior) -> Iterator[Quantity]:
    scales = posterior.scales
    for name in scales.names:
        if name in draws:
            values = draws.values(Variable(name))[..., 0]
            density = partial(scales.density, name) if scales.effective_size else None
            yield Quantity(name, values, density, partial(scales.quantile, name), is_scale=True)


def _of_marginals(draws: Draws, reference: Mapping[str, Any]) -> Iterator[Quantity]:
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
                yield Quantity(label, values[..., j], *exact)
