"""NUTS beside the closed form, for a study that draws one over the other."""

from collections.abc import Sequence

from truepost.arrays import Array
from truepost.regression import Fit
from truepost.spec import WEIGHTS
from truepost.verdict import Verdict, check

_FALSE_ALARM_RATE = 0.01


def sample_each(fits: Sequence[Fit], seed: int) -> tuple[list[Array], list[Verdict]]:
    """Each fit's (draw, feature) weights, and its verdict under one false-alarm rate for all."""
    weights, verdicts = [], []
    for i, fit in enumerate(fits):
        # The fast model is whitened, so one seed would give every fit the same errors.
        trace = fit.sample(seed=seed * len(fits) + i)
        draws = trace["posterior"][WEIGHTS].to_numpy()
        weights.append(draws.reshape(-1, *draws.shape[2:]))
        verdicts.append(check(trace, fit.posterior, false_alarm_rate=_FALSE_ALARM_RATE / len(fits)))
    print(f"NUTS against the closed form: {', '.join(verdict.status for verdict in verdicts)}.\n")
    for verdict in verdicts:
        if verdict.exit_status:
            print(verdict, end="\n\n")
    return weights, verdicts
