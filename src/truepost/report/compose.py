"""Put the sections in order, and say where the page came from."""

import platform
from importlib.metadata import version

from truepost.report import sampler
from truepost.report.criticism import adequacy_answer, criticism_section
from truepost.report.equation import equation
from truepost.report.fitted import fit_section
from truepost.report.jobs import ALONE, Job, Jobs, results
from truepost.report.page import Answer, Page, Section, counted
from truepost.report.panels import in_own_style
from truepost.report.sampler import Sampled, sampler_answer, sampler_section
from truepost.report.subject import Model

_PACKAGES = ("truepost", "pymc", "nutpie", "arviz", "numpy", "scipy", "pandas", "matplotlib")


def begin_fit_section(model: Model, jobs: Jobs) -> Job[Section]:
    """It needs no draws, so it can be drawn while NUTS runs."""
    return jobs.start(in_own_style, fit_section, model)


def fit_page(
    model: Model, sampled: Sampled | None, jobs: Jobs = ALONE, begun: Job[Section] | None = None
) -> Page:
    """`begun` is from `begin_fit_section`."""
    others = [begun or begin_fit_section(model, jobs)]
    if model.rows is not None:
        predictive = sampled.predictive if sampled else None
        others.append(jobs.start(in_own_style, criticism_section, model, predictive, bool(sampled)))
    middle = [sampler_section(sampled, _what_was_sampled(sampled), jobs)] if sampled else []
    first, *last = results(others)
    why = model.why_not_to_sample or "NUTS was not run."
    skipped = Answer(
        sampler.QUESTION,
        "Not sampled",
        "absent",
        (f"{why} Every result here is the closed form’s.",),
    )
    in_kernels = int(model.spec.is_kernel.sum())
    sizes = [counted(len(model.spec.features) - in_kernels, "coefficient")]
    sizes += [counted(in_kernels, "kernel weight")] * bool(in_kernels)
    return Page(
        title=model.features.formula.text,
        subtitle=f"Bayesian linear regression on {counted(model.row_count, 'row')}, with "
        f"{' and '.join(sizes)}",
        answers=(sampler_answer(sampled.verdict) if sampled else skipped, adequacy_answer(model)),
        equation=equation(model),
        warnings=model.warnings,
        notes=model.features.notes,
        sections=(first, *middle, *last),
        provenance=provenance(sampled),
    )


def check_page(title: str, sampled: Sampled) -> Page:
    meaning = (
        "These draws were compared with an exact reference. If it was worked out apart from the "
        "sampled model, agreement shows that the model and the sampler are both right. If it was "
        "derived from that model, agreement tests the sampler alone. Neither says that the model "
        "fits the data."
    )
    return Page(
        title=title,
        subtitle="Draws checked against the exact posterior",
        answers=(sampler_answer(sampled.verdict),),
        sections=(sampler_section(sampled, meaning),),
        provenance=provenance(sampled),
    )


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
                "Without every row at hand, the summary itself could not be checked."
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


def provenance(sampled: Sampled | None) -> tuple[tuple[str, str], ...]:
    facts = []
    if sampled:
        attrs = sampled.attrs
        name = attrs.get("sampler", attrs.get("inference_library", "not recorded"))
        facts = [("seed", str(attrs.get("seed", "not recorded"))), ("sampler", str(name))]
        if "tuning_steps" in attrs:
            facts.append(("tuning steps", str(attrs["tuning_steps"])))
    versions = [(name, version(name)) for name in _PACKAGES]
    return (*facts, *versions, ("Python", platform.python_version()))
