"""What trunclab-check finds out about an environment."""
