"""The quantities that the tests take: draws, with their normal scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from truepost.arrays import Array

# The scales' CDFs are good to about this, which is a score of 6.
_SMALLEST_PROBABILITY = 1e-9


@dataclass(frozen=True, eq=False)
class Scored:
    """Arrays are (chain, draw, quantity).

    `values` and `scores` belong to the named quantities, whose `roles` are parameter, scale or
    prediction. Of the further scores, those in `whitened` should be independent, and those in
    `projected` need not be. `comparisons` tests statistics in the user's units. `correlation` is
    the exact one among the parameters, or among some of
    thousands, where it is known. The quantities in `unscored` have no known CDF, so their scores
    are only standardised values, which serve for an ESS but not a test.

    The reference is worth `reference_size` independent draws. That enters every test but those of
    `whitened` and of the quantities in `conditional`, whose scores are given each draw's own θ.
    `unvisited` is the largest share of the mass in a mode that no draw is near.
    """

    labels: tuple[str, ...]
    roles: tuple[str, ...]
    values: Array
    scores: Array
    whitened: Array
    projected: Array
    comparisons: pd.DataFrame
    correlation: pd.DataFrame
    unscored: tuple[str, ...] = ()
    reference_size: float = np.inf
    conditional: tuple[str, ...] = ()
    unvisited: float = 0.0

    @property
    def directions(self) -> list[str]:
        """Names for the whitened scores, and then for the projected ones."""
        count = self.whitened.shape[-1] + self.projected.shape[-1]
        return [f"direction {i + 1}" for i in range(count)]


def normal_scores(uniform: Array) -> Array:
    return special.ndtri(np.clip(uniform, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))


def named(
    labels: tuple[str, ...], role: str, values: Array, scores: Array, comparisons: pd.DataFrame
) -> Scored:
    roles = (role,) * len(labels)
    none = scores[..., :0]
    return Scored(labels, roles, values, scores, none, none, comparisons, pd.DataFrame())


def prefixed(prefix: str, scored: Scored) -> Scored:
    return replace(
        scored,
        labels=tuple(prefix + label for label in scored.labels),
        comparisons=scored.comparisons.assign(quantity=lambda table: prefix + table["quantity"]),
        correlation=scored.correlation.add_prefix(prefix, 0).add_prefix(prefix, 1),
        unscored=tuple(prefix + label for label in scored.unscored),
        conditional=tuple(prefix + label for label in scored.conditional),
    )


def join(parts: Sequence[Scored]) -> Scored:
    if len({part.values.shape[:2] for part in parts}) > 1:
        raise ValueError("Every variable must have the same numbers of chains and draws.")
    return Scored(
        labels=tuple(label for part in parts for label in part.labels),
        roles=tuple(role for part in parts for role in part.roles),
        values=np.concatenate([part.values for part in parts], axis=-1),
        scores=np.concatenate([part.scores for part in parts], axis=-1),
        whitened=np.concatenate([part.whitened for part in parts], axis=-1),
        projected=np.concatenate([part.projected for part in parts], axis=-1),
        comparisons=pd.concat([part.comparisons for part in parts], ignore_index=True),
        correlation=pd.concat([part.correlation for part in parts]),
        unscored=tuple(label for part in parts for label in part.unscored),
        reference_size=min(part.reference_size for part in parts),
        conditional=tuple(label for part in parts for label in part.conditional),
        unvisited=max(part.unvisited for part in parts),
    )
