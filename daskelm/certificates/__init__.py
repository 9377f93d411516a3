"""Bounds on the error that a trained model will make on new rows."""
