"""What the scripts in models/ and analysis/ share: flags, the lecture's data, tables and figures.

A script's model and its sampling stay in the script. This package may import anything but `cli`.
"""

from truepost.studies.command import (
    FalseAlarmRate,
    NoiseSd,
    Out,
    PriorPrecision,
    RowCount,
    Seed,
    Small,
    run,
)
from truepost.studies.figures import (
    draw_ellipses,
    draw_prediction,
    draw_variances,
    mark_sampled,
    save_figure,
    shared_legend,
)
from truepost.studies.printing import show_table
from truepost.studies.problems import GAP, LINE, SINE, SINUSOID, Problem
from truepost.studies.verdicts import announce, check_each, weights_in

__all__ = [
    "GAP",
    "LINE",
    "SINE",
    "SINUSOID",
    "FalseAlarmRate",
    "NoiseSd",
    "Out",
    "PriorPrecision",
    "Problem",
    "RowCount",
    "Seed",
    "Small",
    "announce",
    "check_each",
    "draw_ellipses",
    "draw_prediction",
    "draw_variances",
    "mark_sampled",
    "run",
    "save_figure",
    "shared_legend",
    "show_table",
    "weights_in",
]
