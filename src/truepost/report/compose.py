"""Put the sections in order, and say where the page came from."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

import matplotlib.style

from truepost.report import sampler
from truepost.report.criticism import adequacy_answer, criticism_section
from truepost.report.equation import equation
from truepost.report.fitted import fit_section
from truepost.report.page import Answer, Page, counted
from truepost.report.sampler import Sampled, sampler_answer, sampler_section
from truepost.report.style import figure_style
from truepost.report.subject import Model

_PACKAGES = ("truepost", "pymc", "nutpie", "arviz", "numpy", "scipy", "pandas", "matplotlib")


def fit_page(model: Model, sampled: Sampled | None) -> Page:
    with _own_style():
        sections = [fit_section(model)]
        if sampled:
            sections.append(sampler_section(sampled, _what_was_sampled(sampled)))
        if model.rows is not None:
            predictive = sampled.predictive if sampled else None
            sections.append(criticism_section(model, predictive, sampled is not None))
    why = model.why_not_to_sample or "NUTS was not run."
    skipped = Answer(
        sampler.QUESTION,
        "Not sampled",
        "absent",
        (f"{why} Every result here is the closed form’s.",),
    )
    sizes = counted(model.row_count, "row"), counted(len(model.spec.features), "coefficient")
    return Page(
        title=model.features.formula.text,
        subtitle=f"Bayesian linear regression on {sizes[0]}, with {sizes[1]}",
        answers=(sampler_answer(sampled.verdict) if sampled else skipped, adequacy_answer(model)),
        equation=equation(model),
        warnings=model.warnings,
        sections=tuple(sections),
        provenance=_provenance(sampled),
    )


def check_page(title: str, sampled: Sampled) -> Page:
    meaning = (
        "These draws were compared with an exact reference. If it was worked out apart from the "
        "sampled model, agreement shows that the model and the sampler are both right. If it was "
        "derived from that model, agreement tests the sampler alone. Neither says that the model "
        "fits the data."
    )
    with _own_style():
        section = sampler_section(sampled, meaning)
    return Page(
        title=title,
        subtitle="Draws checked against the exact posterior",
        answers=(sampler_answer(sampled.verdict),),
        sections=(section,),
        provenance=_provenance(sampled),
    )


@contextmanager
def _own_style() -> Iterator[None]:
    """The same page whatever style the caller has set, with its text left to the browser."""
    with matplotlib.style.context(["default", {"svg.fonttype": "none"}]), figure_style():
        yield


def _what_was_sampled(sampled: Sampled) -> str:
    match sampled.attrs.get("model"), sampled.attrs.get("log_density_gap"):
        case "plain", _:
            return (
                "NUTS sampled the plain PyMC model, which has a likelihood term for each row and "
                "shares no algebra with the closed form. If the draws agree, the model, the "
                "sampler and the closed form are all right."
            )
        case "fast", gap:
            rest = (
                "Without the rows, the summary itself could not be checked."
                if gap is None
                else "To check the summary too, the model’s log density was compared with the "
                "plain, row-by-row model’s at a few draws: up to a constant, they differ by "
                f"{gap:.1g}."
            )
            return (
                "NUTS sampled the fast model, which reads the same summary of the rows as the "
                "closed form. If the draws agree, the sampler and the closed form are right, "
                f"given that summary. {rest}"
            )
        case _:
            return (
                "These draws come from a model that was written outside truepost. If they agree, "
                "it has the posterior of the model above, and its sampler is right."
            )


def _provenance(sampled: Sampled | None) -> tuple[tuple[str, str], ...]:
    facts = []
    if sampled:
        attrs = sampled.attrs
        name = attrs.get("sampler", attrs.get("inference_library", "not recorded"))
        facts = [("seed", str(attrs.get("seed", "not recorded"))), ("sampler", str(name))]
        if "tuning_steps" in attrs:
            facts.append(("tuning steps", str(attrs["tuning_steps"])))
    versions = [(name, version(name)) for name in _PACKAGES]
    return (*facts, *versions, ("Python", platform.python_version()))
