"""Where a predictor acts differently in each level of a category: a curve for each level."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, groupby

from truepost.effects.combinations import partners
from truepost.report import style
from truepost.report.curve import FittedCurve
from truepost.report.page import LegendKey, Plate
from truepost.report.panels import new_axes, panel, size_for
from truepost.report.plot import draw_levels, levels_along
from truepost.report.slices import Slicer

_MOST_PANELS = 4


def interaction_plates(slicer: Slicer) -> Iterator[Plate]:
    """A plate for each category of few levels that shares a term with another predictor."""
    subject, slicer = slicer.subject, replace(slicer, reach=0)
    features, outputs = subject.state.features, subject.drawn_outputs
    counts = {name: len(levels) for name, levels in features.levels.items()}
    names = sorted(features.formula.predictor_columns, key=lambda name: counts.get(name, 1e9))
    few = {name for name, count in counts.items() if 1 < count <= len(style.SERIES)}
    pairs = [
        (by, x) for by, x in combinations(names, 2) if by in few and x in partners(features, by)
    ]
    drawn = pairs[: _MOST_PANELS // len(outputs)]
    notes = [f"The first {len(drawn)} of {len(pairs)} pairs are drawn."] * (drawn != pairs)
    for by, own in groupby(drawn, key=lambda pair: pair[0]):
        cuts, panels = slicer.along([x for _, x in own]), []
        for curve in (FittedCurve.of(subject, output, cut) for output in outputs for cut in cuts):
            if levels := list(levels_along(slicer, curve, by)):
                axes = new_axes(size_for(len(cuts) * len(outputs)))
                draw_levels(axes, curve, levels, 0.9)
                title = f"{curve.output.name} by {curve.cut.name}"
                panels.append(panel(axes, title, f"{title}, for each level of {by}."))
        colours = zip(features.levels[by], style.SERIES, strict=False)
        keys = tuple(LegendKey(str(level), colour, "line") for level, colour in colours)
        reading = "Each level’s mean with its 90% interval, over the range of its own rows."
        if panels:
            yield Plate(f"For each level of {by}", reading, tuple(panels), keys, tuple(notes))
