"""Losses, and the iterative methods that minimise them."""
