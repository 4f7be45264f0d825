"""The estimators that users call. They check inputs and hold results; the engine does the work."""
