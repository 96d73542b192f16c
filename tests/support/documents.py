"""Compares JSON documents whose numbers were reached by different arithmetic."""

import pytest


def approximate_document(document, rel=1e-6, abs=1e-9):
    if isinstance(document, dict):
        return {key: approximate_document(value, rel, abs) for key, value in document.items()}
    if isinstance(document, list):
        return [approximate_document(value, rel, abs) for value in document]
    return pytest.approx(document, rel=rel, abs=abs) if isinstance(document, float) else document
