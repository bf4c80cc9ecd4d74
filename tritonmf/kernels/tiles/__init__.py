"""The ALS tile kernels: a file for each strategy, on the jitted helpers of `kernels/rows/`."""
