"""Compile every default kernel configuration for five GPUs, with none at hand, and judge what comes out.

Each module `cases_*.py` here has `cases(hardware)`, which yields a name and a function that launches kernels.
"""
