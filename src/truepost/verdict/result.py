"""What a check concludes."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from truepost.notebook import as_html

type Status = Literal["agrees", "disagrees", "inconclusive", "consistent"]
type VerdictBasis = Literal["exact", "reference", "score"]

_EXIT_STATUS = {"agrees": 0, "disagrees": 1, "inconclusive": 3, "consistent": 4}


@dataclass(frozen=True)
class Convergence:
    """The worst ESS and R-hat of any quantity, and what limits a verdict, if anything does."""

    chains: int
    draws: int
    least_ess: float
    largest_rhat: float
    divergences: int
    problem: str | None


@dataclass(frozen=True, eq=False)
class Verdict:
    """What `check` concluded.

    `message` is one sentence. `findings` say what is off, worst first, and `cause` guesses why.

    `comparisons` has a row for each quantity and statistic: its `exact` and `sampled` values, and
    `z`, their difference in Monte Carlo standard errors (NaN where heavy tails make that
    meaningless), with `flagged` true where it counts as a discrepancy.

    `smallest_shift` (in posterior sds) and `smallest_scale_error` (a fraction of an sd) are the
    errors in any one quantity that would have been seen 95 times in 100.

    `basis` is what the draws were judged by: an exact posterior, an importance-sampled reference
    with its `reference_error` in sds, or the score identities, which never earn `agrees`.

    `notes` say what the verdict covers, where that is not everything.
    """

    status: Status
    message: str
    findings: tuple[str, ...]
    cause: str | None
    comparisons: pd.DataFrame
    tests: int
    false_alarm_rate: float
    smallest_shift: float
    smallest_scale_error: float
    mixing: Convergence
    notes: tuple[str, ...] = ()
    basis: VerdictBasis = "exact"
    reference_error: float | None = None

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.status]

    @property
    def expected(self) -> str:
        """A word for the `exact` column. Nothing that has Monte Carlo error is shown as exact."""
        return "expected" if self.basis == "score" else self.basis

    def __str__(self) -> str:
        cause = [f"Likely cause: {self.cause}"] if self.cause else []
        findings = [f"- {finding}" for finding in self.findings]
        return "\n".join([self.message, *findings, *cause, *self.notes])

    def __repr__(self) -> str:
        return f"<Verdict {self.status}: {self.message}>"

    def _repr_html_(self) -> str:
        worst_first = self.comparisons.sort_values("z", key=abs, ascending=False)
        return as_html(worst_first, self.status, str(self).splitlines())

    def to_json(self) -> dict[str, Any]:
        """Give all but the `comparisons`, with None for a number that is not finite."""
        fields = vars(self) | vars(self.mixing)
        fields |= {"findings": list(self.findings), "notes": list(self.notes)}
        return {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in fields.items()
            if name not in ("comparisons", "mixing", "chains", "draws", "problem")
        }
