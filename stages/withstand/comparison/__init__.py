"""Did a change help? Compares the committed results of two revisions."""
