"""What every route ends in: a posterior that is Gaussian given θ, and its predictions.

Start with `parts`, which has the two protocols. This package may import `arrays` and `labels`.
"""

from truepost.posterior.parts import Conditional, Nodes
from truepost.posterior.posterior import Posterior, Posteriors, Variable
from truepost.posterior.prediction import Prediction, Predictions

__all__ = [
    "Conditional",
    "Nodes",
    "Posterior",
    "Posteriors",
    "Prediction",
    "Predictions",
    "Variable",
]
