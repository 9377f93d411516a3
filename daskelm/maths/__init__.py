"""Features, moments, solves and metrics, on NumPy arrays."""
