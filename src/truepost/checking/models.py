"""The check of draws against a PyMC or Bambi model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from truepost.checking import bambi
from truepost.graph import UnsupportedModel, reference
from truepost.graph.identities import scores_at
from truepost.graph.limits import NoPosterior
from truepost.graph.rules import listing
from truepost.graph.space import Space
from truepost.verdict import Verdict, judge
from truepost.verdict.draws import Draws
from truepost.verdict.matching import Match, match, match_variables


def is_model(value: Any) -> bool:
    return isinstance(value, pm.Model) or bambi.is_model(value)


class ModelCheck:
    """The basis is settled before any draws are seen. `posterior` is None if it is the score."""

    def __init__(self, model: Any) -> None:
        if not is_model(model):
            raise ValueError(
                "Check draws against a Posterior, such as fit.posterior, a PyMC or Bambi model, or "
                f"a dict of SciPy's frozen distributions, not a {type(model).__name__}."
            )
        self._bambi = model if bambi.is_model(model) else None
        self.model = bambi.built(model) if self._bambi else model
        self.posterior, self._refusal = None, ""
        try:
            self.posterior = reference(self.model)
        except NoPosterior:
            raise
        except UnsupportedModel as refusal:
            self._refusal = f"There is no reference posterior. {refusal}"

    def run(self, trace: Any, false_alarm_rate: float) -> tuple[Verdict, Match]:
        draws, notes = Draws.of(trace), ()
        if self._bambi:
            draws, notes = bambi.as_sampled(draws, self._bambi)
        if self.posterior:
            verdict = judge.check(draws, self.posterior, false_alarm_rate=false_alarm_rate)
            matched = match(draws, self.posterior)
        else:
            verdict, matched = self._by_score(draws, false_alarm_rate)
        return replace(verdict, notes=(*verdict.notes, *notes)), matched

    def _by_score(self, draws: Draws, false_alarm_rate: float) -> tuple[Verdict, Match]:
        space = Space(self.model)
        matched = match_variables(draws, space.variables)
        if lacking := [
            x.name for x in space.variables if not all(map(matched.draws.__contains__, x.labels))
        ]:
            raise UnsupportedModel(
                f"No verdict can be given. {self._refusal} The score identities need draws of all "
                f"the free variables, and these lack {listing(lacking)}."
            )
        theta = np.stack([*matched.draws.variables.values()], axis=-1)
        try:
            free, slopes = (
                x.reshape(*theta.shape[:2], -1) for x in scores_at(space, np.concatenate(theta))
            )
        except NoPosterior:
            raise
        except UnsupportedModel as refusal:
            raise UnsupportedModel(
                f"No verdict can be given. {self._refusal} {refusal}"
            ) from refusal
        verdict = judge.check_scores(
            space.labels, free, slopes, draws.divergences, false_alarm_rate
        )
        notes = [str(matched)] * (not matched.is_plain) + [self._refusal]
        return replace(verdict, notes=(*notes, *verdict.notes)), matched
