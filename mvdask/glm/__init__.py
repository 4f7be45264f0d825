"""Penalised generalised linear models: arrays in, arrays out. Nothing here knows of Dask, xarray or stores.

An `Objective` holds all the *fits* of one node, which share a design and differ in their training rows. A `Solver`
minimises them together, and `tuning` asks it for the solutions that it needs to choose lambda. docs/architecture.md has
the glossary.
"""
