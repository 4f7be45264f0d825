"""Views with a file for each subject: an image, a vector or a matrix."""
