"""Each operation in plain float64 NumPy, for the tests and the tuner."""
