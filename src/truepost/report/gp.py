"""All that the page says of gp terms. The other sections know them only as latent columns."""

import numpy as np

from truepost.report.page import Line, Row, Table, counted, number, subscript
from truepost.report.subject import Model
from truepost.spec import LearnedPrior, Spec

WEIGHT = "kernel weight"
LEFT_OUT = " Kernel weights mean nothing one by one, and are left out."


def processes(model: Model) -> list[Line]:
    spec, lines = model.spec, []
    variance = "τ²" if isinstance(spec.prior, LearnedPrior) else "α⁻¹"
    terms = zip(process_names(spec), model.state.features.length_scales, spec.latent, strict=True)
    for name, term, columns in terms:
        symbols = f"{name} ~ GP(0, {variance} k),\N{EM SPACE}k from "
        gloss = f"{counted(len(columns), WEIGHT)}, plus the variance that they miss"
        lines.append(Line((symbols, term, ""), gloss))
    return lines


def process_names(spec: Spec) -> list[str]:
    count = len(spec.latent)
    return ["f"] if count == 1 else [f"f{subscript(k + 1)}" for k in range(count)]


def length_scales(model: Model) -> Table:
    terms = model.state.features.length_scales
    rows = []
    for term, lengths in terms.items():
        for name, length in lengths.items():
            span = np.ptp(model.state.spans[name]) if name in model.state.spans else None
            label = f"{term}: {name}" if len(terms) > 1 else name
            rows.append(Row((label, number(length), number(span))))
    return Table(
        "Length scales",
        "How far an input must move for the curve to change, in its own units. One that is many "
        "times its input’s range means that the input has little effect, or a nearly straight one.",
        ("", "length scale", "range of the data"),
        tuple(rows),
    )


def short_names(model: Model) -> dict[str, str]:
    """For the kernel weights, by the check's labels, which hold the whole term."""
    names = {}
    for output in model.outputs:
        labels = output.posterior.labels
        for count, j in enumerate(np.flatnonzero(model.spec.is_latent), start=1):
            names[model.about(output, labels[j])] = model.about(output, f"{WEIGHT} {count}")
    return names
