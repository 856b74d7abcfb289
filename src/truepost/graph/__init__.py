"""The exact posterior of any PyMC model that is Gaussian given a few scalars, or a refusal."""

from truepost.graph.derivation import derive
from truepost.graph.limits import UnsupportedModel

__all__ = ["UnsupportedModel", "derive"]
