"""A released import path. The code is in `truepost.studies.classify.mixing`."""

from truepost.studies.classify.mixing import Mixing, judge_mixing

__all__ = ["Mixing", "judge_mixing"]
