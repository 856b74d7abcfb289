"""What every route ends in: a posterior that is Gaussian given θ, and its predictions.

It may import `arrays` only.
"""

from truepost.posterior.posterior import Posterior, Posteriors, Variable
from truepost.posterior.prediction import Prediction, Predictions

__all__ = ["Posterior", "Posteriors", "Prediction", "Predictions", "Variable"]
