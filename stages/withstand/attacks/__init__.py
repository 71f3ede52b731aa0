"""Attacks. They propose inputs; the referee decides."""
