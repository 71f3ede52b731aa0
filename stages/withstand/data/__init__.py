"""Reading data sets and splitting them. No torch."""
