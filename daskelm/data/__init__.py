"""Stores and output files."""
