"""Reads users' arrays, data frames, tables and zarr stores, and writes stores and predictions."""
