"""Put the sections in order, and say where the page came from."""

import platform
from importlib.metadata import version

import xarray as xr

from truepost.report import gp, sampler
from truepost.report.criticism import adequacy_answer, criticism_section, with_predictive_groups
from truepost.report.equation import equation
from truepost.report.fitted import fit_section
from truepost.report.groups import groups_section
from truepost.report.page import Answer, Page, counted
from truepost.report.panels import own_style
from truepost.report.sampler import Sampled, sampler_answer, sampler_section
from truepost.report.subject import Model
from truepost.verdict import Verdict, check

_PACKAGES = ("truepost", "pymc", "nutpie", "arviz", "numpy", "scipy", "pandas", "matplotlib")


@own_style()
def fit_page(model: Model, trace: xr.DataTree | None, verdict: Verdict | None) -> Page:
    sections, sampled = [fit_section(model)], None
    if model.state.groups:
        sections.append(groups_section(model))
    if trace is not None:
        verdict = verdict or check(trace, model.posterior)
        sampled = Sampled(trace, model.posterior, verdict, gp.short_names(model))
        sections.append(sampler_section(sampled, _what_was_sampled(model, sampled)))
    if model.rows is not None:
        predictive = None if trace is None else with_predictive_groups(model, trace)
        sections.append(criticism_section(model, predictive, bool(sampled)))
    why = model.why_not_to_sample or "NUTS was not run."
    why += " Every result here is the closed form’s." * model.is_exact
    skipped = Answer(sampler.QUESTION, "Not sampled", "absent", (why,))
    latent = int(model.spec.is_latent.sum())
    sizes = [counted(len(model.spec.features) - latent, "coefficient")]
    sizes += [counted(latent, gp.WEIGHT)] * bool(latent)
    sizes += [f"the noise {model.state.noise.formula}"] if model.state.noise else []
    effects = sum(len(each.levels) * len(each.effects) for each in model.spec.groupings)
    sizes += [counted(effects, "group effect")] * bool(effects)
    return Page(
        title=model.state.features.formula.text,
        subtitle=f"Bayesian linear regression on {counted(model.row_count, 'row')}, with "
        f"{' and '.join(sizes)}",
        answers=(sampler_answer(sampled.verdict) if sampled else skipped, adequacy_answer(model)),
        equation=equation(model),
        warnings=model.warnings,
        notes=model.state.features.notes,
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


def _what_was_sampled(model: Model, sampled: Sampled) -> str:
    match sampled.attrs.get("model"), sampled.attrs.get("log_density_gap"):
        case "plain", _:
            return (
                "NUTS sampled the plain PyMC model, which has a likelihood term for each row and "
                "shares no algebra with the posterior above. If the draws agree, the model, the "
                "sampler and that posterior are all right in what the verdict covers."
            )
        case "fast", gap if model.state.noise:
            return (
                "NUTS sampled the fast model, which has a likelihood term for each row, in "
                "whitened coordinates. At a few draws its log density is the plain model’s, up to "
                f"a constant, to within {gap:.1g}."
            )
        case "fast", gap if model.state.groups:
            rest = (
                "Without every row at hand, that density could not be checked."
                if gap is None
                else "To check that density, it was compared with the plain, row-by-row model’s "
                f"at a few draws: up to a constant, they differ by {gap:.1g}."
            )
            return (
                "NUTS sampled any learned sds and correlations from the fit’s own density, and "
                "each draw’s coefficients and effects then came from their exact Gaussian. If the "
                "draws agree, the sampler and the fit’s integral are right, given that density. "
                f"{rest}"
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
