"""One elastic net on the features of all views."""
