"""Where a fit's data lives: resident, streamed, or divided among processes."""
