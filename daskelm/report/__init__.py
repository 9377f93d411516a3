"""Plots of a model's errors, of its columns and of its search, and one HTML page with all of them.

They need matplotlib, which comes with the extra `plot`. Each plot draws on `ax`, or on a new
figure, and returns the axes.
"""

from daskelm.report.curves import plot_precision_recall, plot_roc
from daskelm.report.errors import plot_calibration, plot_confusion, plot_residuals
from daskelm.report.explanation import plot_importance, plot_partial_dependence
from daskelm.report.page import write
from daskelm.report.search import plot_map, plot_pruning, plot_validation

__all__ = [
    "plot_calibration",
    "plot_confusion",
    "plot_importance",
    "plot_map",
    "plot_partial_dependence",
    "plot_precision_recall",
    "plot_pruning",
    "plot_residuals",
    "plot_roc",
    "plot_validation",
    "write",
]
