"""Interactions, ids, readers and splits."""
