"""Kernel configurations, the heuristics, the shipped tables and the cache."""
