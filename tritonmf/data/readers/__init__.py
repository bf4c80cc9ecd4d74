"""Entries from files: `formats` picks the reader."""
