"""Fill a template, and write it as one HTML file. Jinja escapes every value, so text stays text.

ArviZ is imported only then, since a plot needs this package too.
"""

from __future__ import annotations

import platform
import re
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from truepost.io.files import replacing
from truepost.report.panels import own_style
from truepost.report.subject import Subject
from truepost.threads import one_blas_thread
from truepost.wording import counted, fixed, listed

if TYPE_CHECKING:
    import xarray as xr

    from truepost.regression import Fit
    from truepost.verdict import Verdict
    from truepost.verdict.matching import Matched, Reference

# The templates call the functions of these modules, and know each module by its name.
_MODULES = ["criticism", "effects", "equation", "fitted", "groups", "priors", "sampler", "series"]


@one_blas_thread()
def write_report(
    path: str | Path, fit: Fit, trace: xr.DataTree | None, verdict: Verdict | None
) -> None:
    """Write a fit's page, with a `trace` and the `verdict` on it, or with neither."""
    from truepost.report.sampled import Sampled

    subject, sampled = Subject(fit, trace), None
    if trace is not None and verdict:
        sampled = Sampled(trace, fit.posterior, verdict, subject.kernel_weights)
    _write(path, "fit.html", title=fit.features.formula.text, subject=subject, sampled=sampled)


def write_check_report(
    path: str | Path, trace: Any, reference: Reference | Matched, verdict: Verdict, title: str
) -> None:
    """Write a page about a sampler alone: its draws, their right answer, and the verdict.

    Args:
        path: The HTML file to write.
        trace: The draws, in any form that `check` takes.
        reference: The posterior or the known marginals that they were checked against. Where the
            two have been matched already, the `Matched` may stand for it.
        verdict: What `check` found.
        title: The page's heading.

    >>> import tempfile, truepost
    >>> from scipy import stats
    >>> truth = {"p": stats.beta(4, 1)}
    >>> draws = {"p": truth["p"].rvs((4, 200), random_state=0)}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = Path(folder) / "check.html"
    ...     write_check_report(page, draws, truth, truepost.check(draws, truth), "A coin")
    ...     "A coin" in page.read_text(encoding="utf-8")
    True
    """
    from truepost.report.sampled import Sampled

    _write(path, "check.html", title=title, sampled=Sampled(trace, reference, verdict))


def _write(path: str | Path, template: str, **values: Any) -> None:
    with own_style():
        page = _jinja().get_template(template).render(values)
    with replacing(Path(path)) as temporary:
        temporary.write_text(page, encoding="utf-8")


@cache
def _jinja() -> Environment:
    jinja = Environment(
        loader=PackageLoader("truepost.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    modules: dict[str, Any] = {name: import_module(f"truepost.report.{name}") for name in _MODULES}
    jinja.globals.update(modules, version=version, platform=platform)
    jinja.filters.update(counted=counted, listed=listed, fixed=fixed, lead=_lead, parts=_parts)
    return jinja


def _lead(message: str) -> tuple[str, str]:
    """Split a verdict's message into its first clause, which can be a headline, and the rest."""
    lead, rest = re.split(r"[:.] |, so |\.?$", message, maxsplit=1)
    return lead, rest if message.startswith(f"{lead}.") else rest[:1].upper() + rest[1:]


def _parts(name: str) -> list[str]:
    """Split a long name where a line may break: after an underscore, or before a level."""
    return re.split(r"(?<=\w{3}_)|(?<=\w{3})(?=\[)|(?<=\S{3}:)(?=\w)", name)
