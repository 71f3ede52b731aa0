"""One stacked training loop and its objectives."""
