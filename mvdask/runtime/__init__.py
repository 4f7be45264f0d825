"""Where tasks run and where files live. Knows nothing of cohorts or models."""
