"""The check of draws against a PyMC or Bambi model, or against a posterior that came from one."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from truepost.arrays import Array
from truepost.graph import UnsupportedModel, guards, reference
from truepost.graph.bambi import CENTRED, ROWS, is_model, row_by_row
from truepost.graph.evaluation import Program
from truepost.graph.limits import NoPosterior
from truepost.graph.reading import ModelGraph, as_graph
from truepost.graph.result import ModelPosterior
from truepost.graph.space import Space, transform_of
from truepost.posterior import Variable
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.judge import judge, judge_scores
from truepost.verdict.matching import Matched, find, match
from truepost.wording import listed

# Rounding in a file moves a draw off its constraint by less than this share of its size.
_ROUNDING = 1e-3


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
        _FreeDraws(draws, self._graph).require_support()
        if self.posterior:
            matched = match(draws, self.posterior)
            verdict = judge(matched, false_alarm_rate)
        else:
            verdict, matched = self._by_identities(draws, false_alarm_rate)
        if verdict.status == "disagrees" and draws.made_by == "bambi" and row_by_row(self.model):
            raise ValueError(
                "Bambi changes its draws after sampling, so its backend.model cannot judge them: "
                "check them against the Bambi model itself."
            )
        return verdict, matched

    def _by_identities(self, draws: Draws, false_alarm_rate: float) -> tuple[Verdict, Matched]:
        """Judge the draws by the score identities, or say why neither basis can judge them."""
        try:
            verdict, matched = _by_score(self._graph, draws, false_alarm_rate)
        except NoPosterior:
            raise
        except UnsupportedModel as error:
            raise UnsupportedModel(f"No verdict can be given. {self._refusal} {error}") from error
        return replace(verdict, notes=(*matched.notes, self._refusal, *verdict.notes)), matched


def _by_score(graph: ModelGraph, draws: Draws, false_alarm_rate: float) -> tuple[Verdict, Matched]:
    """Judge draws by the log density's gradient in the unconstrained coordinates, or refuse to.

    The identities come from integrating by parts, so the density must be proper and have no jump.
    """
    space = Space(graph, keep_edges=True)
    elements, matched = find(draws, space.variables)
    if lacking := listed(x.name for x in space.variables if set(x.labels) - elements.keys()):
        raise UnsupportedModel(
            f"The score identities need draws of all the free variables, and these lack {lacking}."
        )
    theta = np.stack([elements[scale.name] for scale in space.scalars], axis=-1)
    free = space.free(np.concatenate(theta))
    heights, slopes = space.with_gradient(free)
    if not np.isfinite(heights + (free + slopes).sum(axis=1)).all():
        raise ValueError(
            "The model's density or its gradient is not finite at some of the draws. Are they "
            "outside its support, or on its edge?"
        )

    def density(points: Array) -> Array:
        return space.with_gradient(points)[0]

    guards.require_proper(space, density, free[-1], np.maximum(free.std(axis=0), 1e-8))
    guards.require_no_jump(space, free, heights)
    free, slopes = (each.reshape(*theta.shape[:2], -1) for each in (free, slopes))
    verdict = judge_scores(space.labels, free, slopes, draws.divergences, false_alarm_rate)
    return verdict, matched.holding([Variable(scale.name) for scale in space.scalars], elements)


class _FreeDraws:
    """Draws beside their model. Arrays have a row for each draw, and NaN for what is absent."""

    def __init__(self, draws: Draws, graph: ModelGraph) -> None:
        self._draws, self._graph = draws, graph
        self._elements = find(draws, graph.variables(graph.shapes))[0]
        self.leading = next((x.shape for x in self._elements.values()), (1, 1))
        self._values = {name: self.of(name, shape) for name, shape in graph.shapes.items()}

    def of(self, name: str, shape: tuple[int, ...]) -> Array:
        """Give the draws of a free variable or of a Deterministic."""
        (variable,) = self._graph.variables({name: shape})
        found = self._elements if name in self._graph.shapes else find(self._draws, (variable,))[0]
        absent = np.full(self.leading, np.nan)
        columns = np.broadcast_arrays(*(found.get(label, absent) for label in variable.labels))
        return np.stack(columns, axis=-1).reshape(-1, *shape)

    def evaluate(self, tensor: Any, held: Mapping[str, float]) -> Array:
        """Work out a tensor at each draw, with some free variables `held` at given values."""
        fixed = {name: np.full_like(self._values[name], value) for name, value in held.items()}
        program = Program([self._graph.translate(tensor, str(tensor.name))])
        return program(self._values | fixed, int(np.prod(self.leading)))[0]

    def require_support(self) -> None:
        """Refuse draws that lie outside a variable's support."""
        for rv in self._graph.unknowns:
            if transform := transform_of(self._graph, rv):
                with suppress(UnsupportedModel):  # A transform of the user's may be unreadable.
                    self._require_round_trip(rv, transform)

    def _require_round_trip(self, rv: Any, transform: Any) -> None:
        """A possible value comes back from its transform unchanged, and no other value does."""
        free = transform.forward(rv, *rv.owner.inputs)
        back, values = transform.backward(free, *rv.owner.inputs), self._values[rv.name]
        needed = self._graph.translate(back, rv.name).depends
        needed -= {rv.name} if transform.ndim_supp == 0 else set()
        drawn = ~np.isnan(values)
        if not drawn.any() or any(np.isnan(self._values[name]).any() for name in needed):
            return
        sizes = np.nanmax(np.abs(values), axis=tuple(range(1, values.ndim)), keepdims=True)
        errors = np.abs(self.evaluate(back, {}) - values)
        returned = errors <= _ROUNDING * (sizes + np.median(sizes))
        if outside := (drawn & ~returned).reshape(len(values), -1).any(axis=1).sum():
            raise ValueError(
                f"{outside:,} of the {len(values):,} draws of {rv.name} lie outside its support, "
                "which may be a range, an order or a fixed sum. Are they on a transformed scale?"
            )


def as_sampled(draws: Draws, graph: ModelGraph) -> Draws:
    """Add the free variables that Bambi left out, if the model is one of Bambi's.

    It reports an intercept at 0 in place of the one that it sampled, and a group's effects in place
    of their offsets. Each reported value is a + b·v, for one sampled value v and functions a and b
    of the other variables, so v can be worked back from it.
    """
    if ROWS not in (model := graph.model).coords:
        return draws
    variables = dict(draws.variables)
    # PyMC's own sampler gives the centred intercept under Bambi's name.
    from_backend = draws.made_by not in (None, "bambi")
    for name in [*variables] if from_backend else ():
        if CENTRED.format(name) in model.named_vars.keys() - variables.keys():
            variables[CENTRED.format(name)] = variables.pop(name)

    free = _FreeDraws(replace(draws, variables=variables), graph)
    for reported in model.deterministics:
        name = str(reported.name)
        for sampled in {CENTRED.format(name), f"{name}_offset"} & graph.shapes.keys():
            shape = graph.shapes[sampled]
            at_0, at_1 = (free.evaluate(reported, {sampled: v}) for v in (0.0, 1.0))
            found = {sampled: (free.of(name, shape) - at_0) / (at_1 - at_0)}
            found[name] = at_0 + (at_1 - at_0) * free.of(sampled, shape)
            for each, values in found.items():
                if np.isfinite(values).all() and np.isnan(free.of(each, shape)).all():
                    dims = model.named_vars_to_dims.get(each) or ()
                    values = values.reshape(*free.leading, *shape)
                    variables[each] = xr.DataArray(values, dims=["chain", "draw", *dims])
    return replace(draws, variables=variables)
