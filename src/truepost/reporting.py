"""A released import path. The code is in `truepost.regression` and `truepost.report`."""

from truepost.regression import adequacy_of
from truepost.report import write_check_report

__all__ = ["adequacy_of", "write_check_report"]
