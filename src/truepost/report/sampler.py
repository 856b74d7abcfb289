"""Is the sampler right? The verdict, and the draws beside the posterior."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from truepost.report import gp, style
from truepost.report.diagnostics import diagnostics, left_out_note
from truepost.report.page import (
    Answer,
    LegendKey,
    PageRow,
    PageTable,
    Panel,
    Plate,
    Section,
    Tone,
    fixed,
    number,
)
from truepost.report.panels import THIRD, new_axes, panel
from truepost.report.quantities import Quantity, quantities
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.matching import Matched, Reference
from truepost.wording import counted

QUESTION = "Is the sampler right?"
_ANSWERS: dict[str, tuple[str, Tone]] = {
    "agrees": ("Agrees", "good"),
    "disagrees": ("Disagrees", "bad"),
    "inconclusive": ("Inconclusive", "unsure"),
    "consistent": ("Consistent", "unsure"),
}
_MOST_DENSITIES = 12
_MOST_MINOR = 6
_BINS = 40
# A heavy tail is cut off this many interquartile ranges out, or it would squeeze the rest.
_MOST_REACH = 4


@dataclass(frozen=True, eq=False)
class Sampled:
    """Draws, what they were checked against, and the result.

    `minor` gives short names to a latent term's weights, which mean nothing one by one.
    """

    trace: Any
    reference: Reference | Matched
    verdict: Verdict
    minor: Mapping[str, str] = field(default_factory=dict)

    def group(self, name: str) -> xr.Dataset:
        """A group of the trace, which is empty if there is none."""
        if isinstance(self.trace, xr.DataTree) and name in self.trace.children:
            return self.trace.children[name].to_dataset()
        return xr.Dataset()

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.group("posterior").attrs


def sampler_answer(verdict: Verdict) -> Answer:
    cause = [f"Likely cause: {verdict.cause}"] if verdict.cause else []
    word, tone = _ANSWERS[verdict.status]
    said = (verdict.message, *cause, *verdict.notes)
    return Answer(QUESTION, word, tone, said, verdict.findings, "sampler")


def sampler_section(sampled: Sampled, what_was_sampled: str) -> Section:
    verdict, mixing = sampled.verdict, sampled.verdict.mixing
    found = quantities(Draws.of(sampled.trace), sampled.reference)
    ranked = _worst_first(found, verdict, sampled.minor.keys())
    covered = "means, spreads, tails and, where the reference has it, dependence"
    if verdict.basis == "score":
        covered = "centres, spreads and dependence, in unconstrained coordinates"
    run = (
        f"There are {counted(mixing.chains, 'chain')} of {mixing.draws:,} draws, worth at least "
        f"{fixed(mixing.least_ess, 0)} independent ones, with a largest R-hat of "
        f"{fixed(mixing.largest_rhat, 3)}. The check’s {verdict.tests:,} tests cover "
        f"{covered}. Together they raise a false "
        f"alarm on at most about {100 * verdict.false_alarm_rate:g}% of correct runs."
    )
    paragraphs = [what_was_sampled, run]
    minor = [quantity.label for quantity in ranked if quantity.label in sampled.minor]
    if left_out := set(minor[_MOST_MINOR:]):
        paragraphs.append(
            f"The check covers all {len(minor):,} {gp.WEIGHT}s. Only the {_MOST_MINOR} with the "
            "largest errors are shown below."
        )
    kept = {
        quantity: replace(quantity, label=sampled.minor.get(quantity.label, quantity.label))
        for quantity in found
        if quantity.label not in left_out
    }
    found, ranked = list(kept.values()), [kept[each] for each in ranked if each in kept]
    blocks = (_comparisons(sampled, left_out),)
    if found:
        mixing_plots = diagnostics(found, ranked, sampled.group("sample_stats"))
        if any(quantity.density for quantity in found):
            blocks += (_densities(found, ranked, verdict.expected),)
        blocks += mixing_plots
    return Section("sampler", QUESTION, tuple(paragraphs), blocks)


def _worst_first(found: Sequence[Quantity], verdict: Verdict, minor: Set[str]) -> list[Quantity]:
    """Put failures first, then the scales, which are hardest to sample, then the largest errors."""
    table = verdict.comparisons
    errors = table["z"].abs().fillna(0).groupby(table["quantity"]).max().to_dict()
    flagged = set(table.loc[table["flagged"], "quantity"])

    def rank(quantity: Quantity) -> tuple[bool, bool, bool, float]:
        failed = quantity.label in flagged
        major = quantity.label not in minor
        return failed, quantity.is_scale and not failed, major, errors.get(quantity.label, 0)

    return sorted(found, key=rank, reverse=True)


def _comparisons(checked: Sampled, left_out: Set[str]) -> PageTable:
    rows, names, word = [], checked.minor, checked.verdict.expected
    for test in checked.verdict.comparisons.to_dict("records"):
        if test["quantity"] in left_out:
            continue
        exact, sampled, z = test["exact"], test["sampled"], test["z"]
        error = abs((sampled - exact) / z) if z else np.nan
        numbers = (number(exact, error), number(sampled, error), fixed(z, 1))
        cells = (names.get(test["quantity"], test["quantity"]), test["statistic"], *numbers)
        rows.append(PageRow(cells, bool(test["flagged"]), float(np.nan_to_num(abs(z)))))
    key = (
        "A dash means that the tails are too heavy for a standard error, so that only the "
        "quantiles were tested."
    )
    if checked.verdict.basis == "score":
        key = (
            "With g the gradient of the log density, the centre is the mean of −g in sds, and the "
            "spread is that of −g times the distance from the mean."
        )
    return PageTable(
        f"{word.capitalize()} against sampled",
        f"The last column is sampled minus {word}, in Monte Carlo standard errors. Chance keeps "
        f"most within ±2 and nearly all within ±4; a failed test is marked ✗. {key}",
        ("", "statistic", word, "sampled", "error / MCSE"),
        tuple(rows),
        text_columns=2,
        ranking="with the largest errors",
    )


def _densities(found: Sequence[Quantity], ranked: Sequence[Quantity], word: str) -> Plate:
    drawn = [quantity for quantity in ranked if quantity.density][:_MOST_DENSITIES]
    shown = [quantity for quantity in found if quantity in drawn]
    return Plate(
        f"{word.capitalize()} densities over the draws",
        "The line is computed, not fitted to the draws. A right sampler’s histogram follows it, "
        "give or take a ragged edge.",
        tuple(_density_panel(quantity, word) for quantity in shown),
        (LegendKey(word, style.EXACT, "line"), LegendKey("sampled", style.SAMPLED_FILL)),
        left_out_note(shown, found),
    )


def _density_panel(quantity: Quantity, word: str) -> Panel:
    assert quantity.density is not None
    assert quantity.quantile is not None
    levels, draws = (0.001, 0.25, 0.75, 0.999), quantity.draws.ravel()
    exact = [quantity.quantile(level) for level in levels]
    ranges = [_bulk(*exact), _bulk(*np.quantile(draws, levels))]
    edges = np.linspace(np.min(ranges), np.max(ranges), _BINS + 1)
    # The draws may lie far from the exact density, which needs points of its own.
    x = np.union1d(np.linspace(*ranges[0], 120), edges)
    axes = new_axes((THIRD[0], 1.6))
    heights = np.histogram(draws, edges)[0] / (len(draws) * (edges[-1] - edges[0]) / _BINS)
    axes.stairs(heights, edges, fill=True, color=style.SAMPLED_FILL)
    with np.errstate(all="ignore"):
        axes.plot(x, quantity.density(x), color=style.EXACT, lw=1.3)
    axes.set(yticks=[], ylim=(0, None))
    axes.spines["left"].set_visible(False)
    alt = (
        f"The draws of {quantity.label} under its {word} density. Their median is "
        f"{number(np.median(draws))}, and the density’s is {number(float(quantity.quantile(0.5)))}."
    )
    return panel(axes, quantity.label, alt)


def _bulk(least: float, lower: float, upper: float, most: float) -> tuple[float, float]:
    reach = _MOST_REACH * (upper - lower)
    return max(least, lower - reach), min(most, upper + reach)
