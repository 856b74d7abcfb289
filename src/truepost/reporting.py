"""A released import path. The code is in `truepost.regression.reporting`."""

from truepost.regression.reporting import adequacy_of, write_check_report

__all__ = ["adequacy_of", "write_check_report"]
