"""Check a sampler in a test suite."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from truepost.io.traces import read_trace
from truepost.posterior import Posterior, Posteriors
from truepost.verdict import Verdict, check

__all__ = ["assert_agrees"]


def assert_agrees(trace: Any, model: Any, *, false_alarm_rate: float = 0.01) -> Verdict:
    """Raise an AssertionError that explains itself unless the draws get `agrees`.

    `trace` is anything that `check` takes, or the path of a file of draws, or a list of paths.
    `model` is a `pm.Model`, whose exact posterior is derived, or any reference that `check` takes.
    An inconclusive check fails too. Right draws fail with a probability of about
    `false_alarm_rate`, so fix the sampler's seed or lower the rate.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    if isinstance(trace, str | PathLike | list | tuple):
        paths = trace if isinstance(trace, list | tuple) else [trace]
        if all(isinstance(path, str | PathLike) for path in paths):
            trace = read_trace([str(path) for path in paths])
    if not isinstance(model, Posterior | Posteriors | Mapping):
        from truepost.graph import derive

        model = derive(model)
    verdict = check(trace, model, false_alarm_rate=false_alarm_rate)
    if verdict.status != "agrees":
        raise AssertionError(str(verdict))
    return verdict
