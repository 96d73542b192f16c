"""The request path: cached snapshots, decisions, rewards and group commit."""
