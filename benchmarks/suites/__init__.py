"""The suites of `python -m benchmarks`. Each `run(quick)` yields rows from `harness.race`."""
