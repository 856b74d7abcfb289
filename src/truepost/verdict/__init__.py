"""Judge any draws against any exact posterior. Nothing here imports PyMC."""

from truepost.verdict.judge import check
from truepost.verdict.result import Verdict

__all__ = ["Verdict", "check"]
