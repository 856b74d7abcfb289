"""Assembly: a table's way through `tables`, `features`, `analytic` and `posterior`, as a `Fit`.

It holds no algebra, and may import every package but `cli` and `studies`. The sampler and the
plots take seconds to import, so they are imported where they are first used.
"""

from truepost.regression.fitting import fit, load
from truepost.regression.result import Fit, FitWarning

__all__ = ["Fit", "FitWarning", "fit", "load"]
