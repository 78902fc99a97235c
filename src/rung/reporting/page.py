"""The report."""

from html import escape

from rung.reporting.document import Document
from rung.reporting.text import summary_text


def page(document: Document, *, examples: bool = True) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(summary_text(document.summary))}</pre>"
