"""The Dask graphs: stream views into Grams, fit them by fold, and stack the fits."""
