"""Moved."""

from rung.inputs.text.pairs import names_aligned_file, target_file

__all__ = ["names_aligned_file", "target_file"]
