"""The Dask graphs: stream views into Grams, fit them by fold, and stack the fits."""

from mvdask.runtime.allocator import reuse_freed_arrays

reuse_freed_arrays()  # a worker imports this package with its first task
