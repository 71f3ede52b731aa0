"""The `withstand` command."""
