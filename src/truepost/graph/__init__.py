"""The exact posterior of any PyMC model that is Gaussian given a few scalars, or a refusal.

This route starts from the model's graph.
It may import `integrate` and `posterior`, never `analytic`.
"""

from truepost.graph.derivation import derive
from truepost.graph.limits import UnsupportedModel

__all__ = ["UnsupportedModel", "derive"]
