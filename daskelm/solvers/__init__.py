"""Fits output layers. `fit.py` chooses among the solvers, and most other modules are one each."""
