"""Passes over row blocks: summarise each, and merge the summaries in a tree."""
