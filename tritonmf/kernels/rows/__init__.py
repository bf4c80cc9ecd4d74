"""The ALS row kernels: a file for each strategy, on the jitted helpers of `gathering` and `solving`."""
