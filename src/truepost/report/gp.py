"""All that the page says of gp terms. The other sections know them only as latent columns."""

import numpy as np

from truepost.features import Features
from truepost.model.equation import AND, EquationLine
from truepost.report.page import PageRow, PageTable, number, subscript
from truepost.report.subject import Subject
from truepost.wording import counted

WEIGHT = "kernel weight"


def processes(features: Features) -> list[EquationLine]:
    """The equation's line for each gp term. The prior of its weights is another line's."""
    lines, terms = [], zip(features.length_scales, features.kernels, strict=True)
    for k, (term, columns) in enumerate(terms, start=1):
        name = f"f{subscript(k)}" if features.kernels[1:] else "f"
        pieces = (f"{name} ~ GP(0, τ² k){AND}k from ", term, "")
        gloss = f"{counted(len(columns), WEIGHT)} of prior sd τ, plus the variance that they miss"
        lines.append(EquationLine(pieces, gloss, summand=(name,)))
    return lines


def length_scales(subject: Subject) -> PageTable:
    terms = subject.state.features.length_scales
    rows = []
    for term, lengths in terms.items():
        for name, length in lengths.items():
            span = np.ptp(subject.state.spans[name]) if name in subject.state.spans else None
            label = f"{term}: {name}" if len(terms) > 1 else name
            rows.append(PageRow((label, number(length), number(span))))
    return PageTable(
        "Length scales",
        "How far an input must move for the curve to change, in its own units. One that is many "
        "times its input’s range means that the input has little effect, or a nearly straight one.",
        ("", "length scale", "range of the data"),
        tuple(rows),
    )


def short_names(subject: Subject) -> dict[str, str]:
    """A short name for each kernel weight, by its far longer label in the check."""
    names = {}
    for output in subject.outputs:
        labels = output.posterior.labels
        for count, j in enumerate(np.flatnonzero(subject.model.is_latent), start=1):
            names[subject.about(output, labels[j])] = subject.about(output, f"{WEIGHT} {count}")
    return names
