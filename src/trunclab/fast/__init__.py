"""The tape and its kernels. Switching them off changes only speed and rounding."""
