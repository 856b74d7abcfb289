"""The posterior of a PyMC model, from its graph: exact by `derive`, or else by `reference`.

It may import `integrate` and `posterior`, never `analytic`.
"""

from truepost.graph.derivation import derive
from truepost.graph.limits import UnsupportedModel
from truepost.graph.sampling import reference

__all__ = ["UnsupportedModel", "derive", "reference"]
