"""What every route ends in: a posterior that is Gaussian given θ, and its predictions.

Start with `parts`, which has its two halves. This package may import `arrays`, `labels`,
`notebook` and `threads`.
"""

from truepost.posterior.linear import LinearPrediction
from truepost.posterior.outputs import Posteriors, Predictions
from truepost.posterior.parts import Conditional, Nodes
from truepost.posterior.posterior import Posterior, Variable
from truepost.posterior.prediction import Prediction

__all__ = [
    "Conditional",
    "LinearPrediction",
    "Nodes",
    "Posterior",
    "Posteriors",
    "Prediction",
    "Predictions",
    "Variable",
]
