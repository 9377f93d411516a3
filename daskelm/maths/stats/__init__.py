"""Metrics, generalisation bounds, conformal prediction and the calibration of probabilities."""
