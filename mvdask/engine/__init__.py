"""The Dask graphs that fit views.

The `runner` takes requests, each for one view on one training set. The `planner` picks each view's form from `forms/`,
and every form reads the view through `scaled_view`.
"""
