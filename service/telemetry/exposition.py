"""Prometheus's text format.

prometheus-client escapes every label again at each scrape, which blocks a worker for most of a
second at 1,000 experiments. Here the callers keep each series' formatted prefix.
"""

from collections.abc import Mapping

import orjson

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def format_header(name: str, metric_type: str, help_text: str) -> str:
    """Return the HELP and TYPE lines of the family `name`."""
    return f"# HELP {name} {help_text}\n# TYPE {name} {metric_type}\n"


def format_series(name: str, labels: Mapping[str, str]) -> str:
    """Return the line of a sample of `name` with `labels`, up to its value."""
    # Names hold no control characters, and without those JSON quotes text as Prometheus does.
    pairs = ",".join(f"{key}={orjson.dumps(labels[key]).decode()}" for key in sorted(labels))
    return f"{name}{{{pairs}}} " if pairs else f"{name} "
