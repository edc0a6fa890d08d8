"""Runs code that is written for one seed on many, and compiles it. No algorithm names this."""
