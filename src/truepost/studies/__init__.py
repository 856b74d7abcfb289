"""What the scripts in models/ and analysis/ share: flags, the lecture's data, and figures."""

from truepost.studies.checked import sample_each
from truepost.studies.figures import (
    draw_ellipses,
    draw_prediction,
    draw_variances,
    mark_sampled,
    save_figure,
    shared_legend,
)
from truepost.studies.lecture import GAP, LINE, SINE, SINUSOID, Problem
from truepost.studies.running import (
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    Small,
    announce,
    run,
    show_table,
)

__all__ = [
    "GAP",
    "LINE",
    "SINE",
    "SINUSOID",
    "NoiseSd",
    "Out",
    "PriorPrecision",
    "Problem",
    "RowCount",
    "Seed",
    "Small",
    "announce",
    "draw_ellipses",
    "draw_prediction",
    "draw_variances",
    "mark_sampled",
    "run",
    "sample_each",
    "save_figure",
    "shared_legend",
    "show_table",
]
