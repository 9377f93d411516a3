"""Least squares from sums over rows: HᵀH and QR, ridge, the lasso and regularisation paths."""
