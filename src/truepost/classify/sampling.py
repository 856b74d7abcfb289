"""A released import path. The code is in `truepost.studies.classify.sampling`."""

from truepost.studies.classify.sampling import Mixing, judge_mixing

__all__ = ["Mixing", "judge_mixing"]
