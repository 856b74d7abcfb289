"""A released import path. The code is in `truepost.studies.classifiers`."""

from truepost.studies.classifiers import draw_entropy

__all__ = ["draw_entropy"]
