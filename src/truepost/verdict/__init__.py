"""Judge any draws against any posterior, and a model against its data.

Start with `judge`, which `truepost.check` calls. This package may import `integrate`, `posterior`,
`spec` and `labels`, never PyMC.
"""

from truepost.verdict.result import Verdict

__all__ = ["Verdict"]
