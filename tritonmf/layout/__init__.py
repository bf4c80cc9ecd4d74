"""From entries to what kernels read: compressed rows, reorderings, row classes, tiles, sample orders."""
