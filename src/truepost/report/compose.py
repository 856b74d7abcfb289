"""Put the sections in order, and say where the page came from."""

import platform
from importlib.metadata import version

import xarray as xr

from truepost.checking import check
from truepost.report import gp, sampler
from truepost.report.criticism import adequacy_answer, criticism_section
from truepost.report.equation import equation
from truepost.report.fitted import fit_section
from truepost.report.groups import groups_section
from truepost.report.page import Answer, Page
from truepost.report.panels import own_style
from truepost.report.sampler import Sampled, sampler_answer, sampler_section
from truepost.report.series import series_section
from truepost.report.subject import Subject
from truepost.verdict import Verdict
from truepost.wording import counted

_PACKAGES = ("truepost", "pymc", "nutpie", "arviz", "numpy", "scipy", "pandas", "matplotlib")
_KINDS = {
    "gaussian": "linear",
    "bernoulli": "logistic",
    "poisson": "Poisson",
    "negativebinomial": "negative binomial",
    "t": "Student-t",
}


@own_style()
def fit_page(subject: Subject, trace: xr.DataTree | None, verdict: Verdict | None) -> Page:
    sections, sampled = [fit_section(subject, trace is not None)], None
    if subject.model.groupings:
        sections.append(groups_section(subject))
    if subject.model.correlation and subject.rows is not None:
        sections.append(series_section(subject))
    if trace is not None:
        verdict = verdict or check(trace, subject.posterior)
        sampled = Sampled(trace, subject.posterior, verdict, gp.short_names(subject))
        sections.append(sampler_section(sampled, _what_was_sampled(sampled)))
    if subject.rows is not None:
        predictive = None if trace is None else subject.replicated(trace)
        sections.append(criticism_section(subject, predictive, bool(sampled)))
    why = subject.why_not_to_sample or "NUTS was not run."
    why += " Every result here is computed without it." * subject.is_exact
    skipped = Answer(sampler.QUESTION, "Not sampled", "absent", (why,))
    latent, variables = int(subject.model.is_latent.sum()), subject.outputs[0].solution.variables
    weights, *effects = (len(each.labels) for each in variables)
    others = {gp.WEIGHT: latent, "group effect": sum(effects)}
    sizes = [counted(weights - latent, "coefficient")]
    sizes += [counted(count, noun) for noun, count in others.items() if count]
    sizes += [f"the noise {subject.state.noise.formula}"] if subject.state.noise else []
    kind = _KINDS.get(name := subject.model.family.name, name)
    return Page(
        title=subject.state.features.formula.text,
        subtitle=f"Bayesian {kind} regression on {counted(subject.row_count, 'row')}, with "
        + " and ".join(filter(None, [", ".join(sizes[:-1]), sizes[-1]])),
        answers=(sampler_answer(sampled.verdict) if sampled else skipped, adequacy_answer(subject)),
        equation=equation(subject),
        warnings=subject.warnings,
        notes=subject.state.features.notes,
        sections=tuple(sections),
        provenance=_provenance(sampled),
    )


@own_style()
def check_page(title: str, sampled: Sampled) -> Page:
    meaning = (
        "These draws were compared with a reference. If it was worked out apart from the "
        "sampled model, agreement shows that the model and the sampler are both right. If it was "
        "derived from that model, agreement tests the sampler alone. Neither says that the model "
        "fits the data."
    )
    if sampled.verdict.basis == "score":
        meaning = (
            "This model has no reference posterior, so the draws were tested against the gradient "
            "of its density. That tests the sampler alone, and only where the chains went."
        )
    return Page(
        title=title,
        subtitle="A check of a sampler’s draws",
        answers=(sampler_answer(sampled.verdict),),
        sections=(sampler_section(sampled, meaning),),
        provenance=_provenance(sampled),
    )


def _what_was_sampled(sampled: Sampled) -> str:
    match sampled.attrs.get("model"), sampled.attrs.get("log_density_gap"):
        case "plain", _:
            return (
                "NUTS sampled the plain PyMC model, which has a likelihood term for each row and "
                "shares no algebra with the posterior above. If the draws agree, the model, the "
                "sampler and that posterior are all right in what the verdict covers."
            )
        case "fast", gap:
            rest = (
                "Without every row at hand, that density could not be checked."
                if gap is None
                else "To check that density, it was compared with the plain, row-by-row model’s "
                f"at a few draws: up to a constant, they differ by {gap:.1g}."
            )
            return (
                "NUTS ran as the fast sampler: it drew any learned scales from the fit’s own "
                "density, and each draw’s coefficients and effects came from their exact Gaussian. "
                "If the draws agree, the sampler and the fit’s integral are right, given that "
                f"density. {rest}"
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
