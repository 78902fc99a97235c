"""Inline SVG. Places are percentages and sizes are pixels, so a chart stretches to any width while
its text and strokes keep their size. Colours are classes of the style sheet."""
