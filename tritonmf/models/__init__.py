"""The public classes, their defaults, the fit loop and saving."""
