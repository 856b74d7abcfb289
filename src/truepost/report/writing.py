"""Write a page as one HTML file. matplotlib and ArviZ's plots are imported only then."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from truepost.io.files import replacing
from truepost.threads import one_blas_thread

if TYPE_CHECKING:
    import xarray as xr

    from truepost.report.page import Page
    from truepost.report.subject import Subject
    from truepost.verdict import Verdict
    from truepost.verdict.matching import Matched, Reference


@one_blas_thread()
def write_report(
    path: str | Path, subject: Subject, trace: xr.DataTree | None, verdict: Verdict | None
) -> None:
    """Write a fit's page. A trace that comes without its verdict is checked."""
    from truepost.report.compose import fit_page

    _write(path, fit_page(subject, trace, verdict))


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
    from truepost.report.compose import check_page
    from truepost.report.sampler import Sampled

    _write(path, check_page(title, Sampled(trace, reference, verdict)))


def _write(path: str | Path, page: Page) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text(page.html(), encoding="utf-8")
