"""Saved results, and everything drawn from them. No torch."""
