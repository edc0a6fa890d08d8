"""Everything that steps Gymnasium."""
