"""Parsers for command-line options and definition files."""
