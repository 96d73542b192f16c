"""Processes and files: the server, its embedded Redis and backups."""
