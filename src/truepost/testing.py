"""Check a sampler in a test suite."""

from os import PathLike
from typing import Any

from truepost.checking import FALSE_ALARM_RATE, check
from truepost.io.traces import read_trace
from truepost.verdict import Verdict

__all__ = ["assert_agrees"]


def assert_agrees(
    trace: Any,
    model: Any,
    *,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    accept_consistent: bool = False,
) -> Verdict:
    """Raise an AssertionError that explains itself unless the draws get `agrees`.

    An inconclusive check fails too.

    Args:
        trace: Anything that `check` takes, or the path of a file of draws, or a list of paths.
        model: A PyMC or Bambi model, or any reference that `check` takes.
        false_alarm_rate: Right draws fail with about this probability, so fix the sampler's seed
            or lower the rate.
        accept_consistent: Whether to pass `consistent`, which is the best that a model with no
            reference posterior can get.

    >>> from scipy import stats
    >>> draws = stats.gamma(5).rvs((4, 1000), random_state=0)
    >>> assert_agrees({"rate": draws}, {"rate": stats.gamma(5)}).status
    'agrees'
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    paths = trace if isinstance(trace, list | tuple) else [trace]
    if all(isinstance(path, str | PathLike) for path in paths):
        trace = read_trace([str(path) for path in paths])
    verdict = check(trace, model, false_alarm_rate=false_alarm_rate)
    if verdict.status == "consistent" and not accept_consistent:
        raise AssertionError(f"{verdict}\nPass accept_consistent=True if that is enough.")
    if verdict.status in ("disagrees", "inconclusive"):
        raise AssertionError(str(verdict))
    return verdict
