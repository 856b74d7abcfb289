"""Judge any draws against any posterior, and a model against its data.

Start with `judge`, which `truepost.check` calls. `matching` finds the posterior's values among the
`draws`, and `scoring` turns them into series whose law is known. `statistics` tests each series in
the same way, and `explain` puts any failures into words. Where there is no posterior,
`identities` tests the density's gradient instead. `adequacy` judges the model itself.

This package may import `integrate`, `posterior`, `spec` and `labels`, never PyMC.
"""

from truepost.verdict.result import Verdict

__all__ = ["Verdict"]
