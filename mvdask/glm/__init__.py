"""Numerics: arrays in, arrays out. Knows nothing of Dask, xarray or stores.

A *fit* is one penalised GLM on some of the rows. All fits of a node share one design and are solved together,
one fit to a row of each state matrix. A *Gram* is X X', subjects by subjects.
"""
