"""Chooses sigma, the width and alpha by validation. Start with `search.py`.

A *candidate* is one sigma, width and alpha. A *split* says which rows train it and which test it.
A *cell* is a set of rows that every split treats alike. A *path* is one split's solutions at every
width and alpha. A *subsample* is one of the small random sets of rows on which the Bag of Little
Bootstraps and hypothesis stability train; the user's parameters call it a block.
"""
