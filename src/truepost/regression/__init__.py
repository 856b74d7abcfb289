"""Assembly: a table's way through `tables`, `features`, `analytic` and `posterior`, as a `Fit`.

It holds no algebra, and may import anything but `cli` and `studies`.
"""

from truepost.regression.fitting import Fit, FitWarning, fit, load

__all__ = ["Fit", "FitWarning", "fit", "load"]
