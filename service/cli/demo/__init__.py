"""Synthetic shoppers who take a real server from explore to a verdict."""
