"""Figures, and the page that holds them. Start with `compose`, which puts the sections in order.

It may import `verdict`, `io`, the routes and what lies below them.
"""

from truepost.report.writing import write_check_report, write_report

__all__ = ["write_check_report", "write_report"]
