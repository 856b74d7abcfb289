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
from truepost.studies.figures import save_figure, shared_legend
from truepost.studies.printing import show_table
from truepost.studies.problems import GAP, LINE, SINE, SINUSOID, Problem
from truepost.studies.verdicts import announce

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
    "run",
    "save_figure",
    "shared_legend",
    "show_table",
]
