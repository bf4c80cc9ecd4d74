"""Check, measure and tune on a GPU: `python -m benchmarks.gpu`."""
