"""Prometheus metrics and the service log."""
