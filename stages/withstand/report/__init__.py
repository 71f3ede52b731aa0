"""The offline report, written from saved results."""
