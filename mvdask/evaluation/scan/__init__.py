"""Many outcomes on one cohort: which they are, their evaluations, and the false-discovery rate over them."""
