"""Subjects and their views: the store, and one reader for every kind of input."""
