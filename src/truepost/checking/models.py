"""The check of draws against a PyMC or Bambi model, or against a posterior that came from one."""

from dataclasses import replace
from typing import Any

import numpy as np

from truepost.checking.bambi import as_sampled
from truepost.checking.free_draws import FreeDraws
from truepost.graph import UnsupportedModel, reference
from truepost.graph.bambi import as_pymc, is_model, row_by_row
from truepost.graph.gradients import scores_at
from truepost.graph.limits import NoPosterior
from truepost.graph.result import ModelPosterior
from truepost.graph.rules import in_words
from truepost.graph.space import Space
from truepost.posterior import Variable
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.judge import judge, judge_scores
from truepost.verdict.matching import Matched, find, match


class ModelCheck:
    """A model's basis, settled before any draws are seen. `posterior` is None for the score."""

    def __init__(self, model: Any) -> None:
        self.posterior, self._refusal = None, ""
        if isinstance(model, ModelPosterior):
            self.model, self.posterior = model.observations.model, model
            return
        if not is_model(model):
            raise ValueError(
                "Check draws against a Posterior, such as fit.posterior, a PyMC or Bambi model, or "
                f"a dict of SciPy's frozen distributions, not {type(model)}."
            )
        self.model = as_pymc(model)
        try:
            self.posterior = reference(self.model)
        except NoPosterior:
            raise
        except UnsupportedModel as refusal:
            self._refusal = f"There is no reference posterior. {refusal}"

    def run(self, trace: Any, false_alarm_rate: float) -> tuple[Verdict, Matched]:
        """Judge a trace. Give the verdict, and the draws under the model's names."""
        draws = as_sampled(Draws.of(trace), self.model)
        FreeDraws(draws, self.model).require_support()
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
        space = Space(self.model, keep_edges=True)
        elements, matched = find(draws, space.variables)
        try:
            if lacking := [x.name for x in space.variables if set(x.labels) - elements.keys()]:
                raise UnsupportedModel(
                    "The score identities need draws of all the free variables, and these lack "
                    f"{in_words(lacking)}."
                )
            theta = np.stack([elements[scale.name] for scale in space.scalars], axis=-1)
            found = scores_at(space, np.concatenate(theta))
        except NoPosterior:
            raise
        except UnsupportedModel as refusal:
            reasons = f"{self._refusal} {refusal}"
            raise UnsupportedModel(f"No verdict can be given. {reasons}") from refusal
        matched = matched.holding([Variable(scale.name) for scale in space.scalars], elements)
        free, slopes = (each.reshape(*theta.shape[:2], -1) for each in found)
        verdict = judge_scores(space.labels, free, slopes, draws.divergences, false_alarm_rate)
        return replace(verdict, notes=(*matched.notes, self._refusal, *verdict.notes)), matched
