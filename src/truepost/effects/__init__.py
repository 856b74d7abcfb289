"""From a posterior to an answer: a summary, means, contrasts, slopes, R², and what to measure next.

Start with `answers`. A question becomes a `grid` of the values of predictors and other `factors`,
the grid becomes `combinations` of the weights, and each combination's posterior is a mixture of
Gaussians. `flags` says which answers the data do not support, and `response` undoes a transformed
response. `tabulated` has the summary, and `joint` judges whole terms.

It may import `analytic` and what lies below it.
"""

from truepost.effects.answers import At, By, contrasts, means, slopes
from truepost.effects.explained import RSquared, r_squared
from truepost.effects.joint import terms
from truepost.effects.of_groups import group_effects
from truepost.effects.planning import plan
from truepost.effects.response import (
    ResponsePrediction,
    ResponseScale,
    canonical_responses,
    log_jacobians,
    on_scale,
    quantities,
)
from truepost.effects.tabulated import summary

__all__ = [
    "At",
    "By",
    "RSquared",
    "ResponsePrediction",
    "ResponseScale",
    "canonical_responses",
    "contrasts",
    "group_effects",
    "log_jacobians",
    "means",
    "on_scale",
    "plan",
    "quantities",
    "r_squared",
    "slopes",
    "summary",
    "terms",
]
