"""The check of draws against a PyMC or Bambi model, or against a posterior that came from one."""

from dataclasses import replace
from typing import Any

from truepost.checking.free_draws import FreeDraws, as_sampled
from truepost.checking.scores import by_score
from truepost.graph import UnsupportedModel, reference
from truepost.graph.bambi import is_model, row_by_row
from truepost.graph.limits import NoPosterior
from truepost.graph.reading import as_graph
from truepost.graph.result import ModelPosterior
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.judge import judge
from truepost.verdict.matching import Matched, match


class ModelCheck:
    """A model's basis, settled before any draws are seen. `posterior` is None for the score."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, ModelPosterior) and not is_model(model):
            raise ValueError(
                "Check draws against a Posterior, such as fit.posterior, a PyMC or Bambi model, or "
                f"a dict of SciPy's frozen distributions, not {type(model)}."
            )
        known = model if isinstance(model, ModelPosterior) else None
        self._graph = known.system.graph if known else as_graph(model)
        self.model = self._graph.model
        try:
            self.posterior = known or reference(self._graph)
        except NoPosterior:
            raise
        except UnsupportedModel as refusal:
            self.posterior, self._refusal = None, f"There is no reference posterior. {refusal}"

    def run(self, trace: Any, false_alarm_rate: float) -> tuple[Verdict, Matched]:
        """Judge a trace. Give the verdict, and the draws under the model's names."""
        draws = as_sampled(Draws.of(trace), self._graph)
        FreeDraws(draws, self._graph).require_support()
        if self.posterior:
            matched = match(draws, self.posterior)
            verdict = judge(matched, false_alarm_rate)
        else:
            verdict, matched = self._by_score(draws, false_alarm_rate)
        if verdict.status == "disagrees" and draws.made_by == "bambi" and row_by_row(self.model):
            raise ValueError(
                "Bambi changes its draws after sampling, so its backend.model cannot judge them: "
                "check them against the Bambi model itself."
            )
        return verdict, matched

    def _by_score(self, draws: Draws, false_alarm_rate: float) -> tuple[Verdict, Matched]:
        """Judge the draws by the score identities, or say why neither basis can judge them."""
        try:
            verdict, matched = by_score(self._graph, draws, false_alarm_rate)
        except NoPosterior:
            raise
        except UnsupportedModel as error:
            raise UnsupportedModel(f"No verdict can be given. {self._refusal} {error}") from error
        return replace(verdict, notes=(*matched.notes, self._refusal, *verdict.notes)), matched
