"""Whether NUTS's chains have mixed, for a network that has no exact posterior to check them by."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats

from truepost.arrays import Array
from truepost.verdict.judge import LARGEST_RHAT, LEAST_ESS


@dataclass(frozen=True)
class Mixing:
    """The worst R-hat and bulk ESS of some quantities, and the run's divergences.

    Swapping two hidden units, or flipping the signs of one, leaves a network's predictions as they
    were. Chains may therefore differ for ever in their weights, and only the predictions count.
    """

    largest_rhat: float
    least_ess: float
    divergences: int

    @classmethod
    def of(cls, values: Array, trace: xr.DataTree) -> "Mixing":
        """Measure the mixing of (chain, draw, quantity) values computed from the trace."""
        rhat = array_stats.rhat(values, chain_axis=0, draw_axis=1)
        ess = array_stats.ess(values, chain_axis=0, draw_axis=1)
        divergences = trace["sample_stats"]["diverging"].to_numpy().sum()
        return cls(float(np.max(rhat)), float(np.min(ess)), int(divergences))

    @property
    def mixed(self) -> bool:
        within_limits = self.largest_rhat <= LARGEST_RHAT and self.least_ess >= LEAST_ESS
        return within_limits and not self.divergences

    def __str__(self) -> str:
        return (
            f"largest R-hat {self.largest_rhat:.3f}, least ESS {self.least_ess:.0f}, "
            f"divergences {self.divergences}"
        )


def judge_mixing(runs: Sequence[Mixing]) -> str:
    """Say whether the predictions of each of these runs have mixed."""
    worst = Mixing(
        float(np.max([run.largest_rhat for run in runs])),
        float(np.min([run.least_ess for run in runs])),
        sum(run.divergences for run in runs),
    )
    failed = sum(not run.mixed for run in runs)
    where = f" in {failed or 'all'} of {len(runs)} runs" if len(runs) > 1 else ""
    if not failed:
        return f"NUTS has mixed on the predictions{where}: {worst}."
    return (
        f"NUTS has NOT mixed on the predictions{where}: {worst}.\nThe limits are {LARGEST_RHAT}, "
        f"{LEAST_ESS} and 0. Read its numbers as rough, and not as the posterior's."
    )
