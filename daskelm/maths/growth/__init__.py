"""Grows the units of a hidden layer on a sample that is in memory. `grower.py` is the overview."""
