"""The lasso and elastic net on wide views, by working sets of features."""
