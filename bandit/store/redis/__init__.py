"""Connections to standalone Redis, Sentinel and Cluster."""
