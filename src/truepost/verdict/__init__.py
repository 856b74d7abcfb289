"""Judge any draws against any posterior, and a model against its data.

Start with `judge`, which `truepost.check` calls. `matching` finds the posterior's values among the
`draws`, and `scored` turns them into normal scores. The `batteries` test those, each by the one
test in `statistics`, and `explain` puts any failures into words. Where there is no posterior,
`identities` tests the density's gradient instead.

This package may import `integrate`, `posterior`, `spec` and `labels`, never PyMC.
"""

from truepost.verdict.result import Verdict

__all__ = ["Verdict"]
