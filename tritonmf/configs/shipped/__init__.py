"""The tables that come with the package: each *.json here is the output of `tritonmf configs export`.

They hold measured entries only, so a device that nobody has tuned has none.
"""
