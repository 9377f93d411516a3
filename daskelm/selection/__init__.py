"""Chooses sigma, the width and alpha by validation."""
