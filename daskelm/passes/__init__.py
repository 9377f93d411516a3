"""Passes over the rows. Each module joins one piece of the maths to the engine."""
