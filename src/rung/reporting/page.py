"""The report."""

from html import escape

from rung.reporting.text import summary_text
from rung.run.folder import Stored


def page(stored: Stored) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(summary_text(stored.summary))}</pre>"
