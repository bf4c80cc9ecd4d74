"""ALS, SGD and CCD++ iterations, written once against the backend protocols."""
