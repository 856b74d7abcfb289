"""Figures, and the page that holds them.

Start with templates/fit.html. The templates hold the page's order and its prose. They call the
modules here, which compute and draw, and give back a `Plate` of panels or a DataFrame of cells.
"""

from truepost.report.page import write_check_report, write_report

__all__ = ["write_check_report", "write_report"]
