"""Lifecycle steps, plans, state and search."""
