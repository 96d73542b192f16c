"""A report that came over HTTP, made printable without importing the statistics behind it."""

import json
from typing import TYPE_CHECKING, Any

from service.cli.remote import Document

if TYPE_CHECKING:
    from bandit.analysis.report import Report


class _Fields(Document):
    """Stands in for the dataclasses of a report, and for its dictionaries too."""

    def __getattr__(self, name: str) -> Any:
        return self[name]


def as_report(document: Document) -> Report:
    report: Report = json.loads(json.dumps(document), object_hook=_Fields)
    return report
