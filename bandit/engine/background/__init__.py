"""Periodic jobs. Every worker runs all of them, so each is idempotent."""
