"""Assembly: `check`, on the best basis that a model allows.

It may import `graph` and `verdict`. PyMC takes seconds to import, so only a model brings it in.
"""

from collections.abc import Mapping
from typing import Any

from truepost.posterior import Posterior, Posteriors
from truepost.verdict import Verdict, judge

__all__ = ["check"]


def check(trace: Any, posterior: Any, *, false_alarm_rate: float = 0.01) -> Verdict:
    """Say whether draws come from a posterior.

    `trace` is an ArviZ DataTree, or a dict of (chain, draw, ...) arrays. The draws may hold only
    some of the variables, and may name elements as in beta[1] or beta.1. Right draws get
    `disagrees` with a probability of at most about `false_alarm_rate`.

    `posterior` is a `Posterior`, a dict of frozen SciPy distributions for known marginals, or a
    PyMC or Bambi model. A model is judged by its `reference` posterior or, where there is none, by
    the score identities. If those do not apply either, `UnsupportedModel` says why.
    """
    judge.require_rate(false_alarm_rate)
    of_a_model = isinstance(posterior, Posterior) and posterior.derived
    if isinstance(posterior, Posterior | Posteriors | Mapping) and not of_a_model:
        return judge.check(trace, posterior, false_alarm_rate=false_alarm_rate)
    from truepost.checking.models import ModelCheck

    return ModelCheck(posterior).run(trace, false_alarm_rate)[0]
