"""The parts of an `Evaluation`. `predictions` holds its data, `performance` scores them, and the rest build on that."""
