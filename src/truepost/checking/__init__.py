"""Assembly: `check`, on the best basis that a model allows.

It may import `graph` and `verdict`. PyMC takes seconds to import, so only a model brings it in.
"""

from collections.abc import Mapping
from typing import Any

from truepost.posterior import Posterior, Posteriors
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.judge import judge
from truepost.verdict.matching import match

__all__ = ["FALSE_ALARM_RATE", "check"]

FALSE_ALARM_RATE = 0.01


def check(trace: Any, posterior: Any, *, false_alarm_rate: float = FALSE_ALARM_RATE) -> Verdict:
    """Say whether draws come from a posterior.

    Args:
        trace: An ArviZ DataTree, or a dict of (chain, draw, ...) arrays. The draws may hold only
            some of the variables, and may name elements as in beta[1] or beta.1.
        posterior: A `Posterior`, a dict of frozen SciPy distributions for known marginals, or a
            PyMC or Bambi model. A model is judged by its `reference` posterior or, where there is
            none, by the score identities. If those do not apply, `UnsupportedModel` says why.
        false_alarm_rate: Right draws get `disagrees` with at most about this probability.

    >>> from scipy import stats
    >>> draws = stats.beta(4, 1).rvs((4, 1000), random_state=0)
    >>> check({"p": draws}, {"p": stats.beta(4, 1)}).status
    'agrees'
    >>> check({"p": draws}, {"p": stats.beta(5, 1)}).status
    'disagrees'
    """
    if not 0 < false_alarm_rate < 1:
        raise ValueError(f"The false_alarm_rate must lie between 0 and 1, not {false_alarm_rate}.")
    of_a_model = isinstance(posterior, Posterior) and posterior.derived
    if isinstance(posterior, Posterior | Posteriors | Mapping) and not of_a_model:
        return judge(match(Draws.of(trace), posterior), false_alarm_rate)
    from truepost.checking.models import ModelCheck

    return ModelCheck(posterior).run(trace, false_alarm_rate)[0]
