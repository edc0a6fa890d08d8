"""Settings: their schema, how files and words combine, and the code that they name."""
