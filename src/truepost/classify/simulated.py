"""A released import path. The code is in `truepost.studies.classify.simulated`."""

from truepost.studies.classify.simulated import SPAN, blobs, span

__all__ = ["SPAN", "blobs", "span"]
