"""Paths and URLs, writing that is never seen half done, and sealed archives."""
