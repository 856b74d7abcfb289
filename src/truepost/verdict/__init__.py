"""Judge any draws against any posterior, and a model against its data.

Start with `judge`. It may import `integrate`, `posterior`, `spec` and `labels`, never PyMC.
"""

from truepost.verdict.judge import check
from truepost.verdict.result import Verdict

__all__ = ["Verdict", "check"]
