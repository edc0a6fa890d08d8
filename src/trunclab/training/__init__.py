"""Training some seeds of one cell, with any algorithm."""
