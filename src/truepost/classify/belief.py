"""A released import path. The code is in `truepost.studies.classify.belief`."""

from truepost.studies.classify.belief import Belief

__all__ = ["Belief"]
