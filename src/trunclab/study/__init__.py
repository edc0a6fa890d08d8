"""Cells, plans, jobs, signals and provenance: all that surrounds the training of a stack."""
