"""Plots of a search and of a model's errors, and one HTML page with all of them.

They need matplotlib, which comes with the extra `plot`. Each plot draws on `ax`, or on a new
figure, and returns the axes.
"""

from daskelm.report.errors import plot_calibration, plot_confusion, plot_residuals
from daskelm.report.page import write
from daskelm.report.search import plot_map, plot_pruning, plot_validation

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_map",
    "plot_pruning",
    "plot_residuals",
    "plot_validation",
    "write",
]
