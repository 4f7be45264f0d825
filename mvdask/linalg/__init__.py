"""Linear algebra that knows no model: scaling, confounds and eigenproblems. Arrays in, arrays out."""
