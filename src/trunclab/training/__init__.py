"""The training loop, and the jobs and studies around it."""
