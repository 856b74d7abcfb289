"""From a posterior to an answer: a summary, means, contrasts, slopes, R², and what to measure next.

Start with `answers`. A question's `arguments` become a `grid` of the predictors' values, and
`weightings` of that grid's averages become `combinations` of the weights, whose posterior gives the
table. `flags` says which answers the data do not support, and `response` undoes a transformed
response. `tabulated` has the summary, and `joint` judges whole terms.

It may import `analytic` and what lies below it.
"""

from truepost.effects.answers import At, By, contrasts, means, slopes
from truepost.effects.joint import terms
from truepost.effects.planning import plan
from truepost.effects.response import ResponsePrediction, ResponseScale, on_scale
from truepost.effects.tabulated import RSquared, group_effects, r_squared, summary

__all__ = [
    "At",
    "By",
    "RSquared",
    "ResponsePrediction",
    "ResponseScale",
    "contrasts",
    "group_effects",
    "means",
    "on_scale",
    "plan",
    "r_squared",
    "slopes",
    "summary",
    "terms",
]
