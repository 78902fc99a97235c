"""Word of work under way, sent to the logger ``rung``. The command line draws it."""

import logging

logger = logging.getLogger("rung")


def say(message: str) -> None:
    logger.info("%s", message)


def warn(message: str) -> None:
    """Shown in Python too, where no result can carry it."""
    logger.warning("%s", message)


def advance(label: str, done: float, total: float) -> None:
    """Move the bar called ``label``. It closes when ``done`` reaches ``total``."""
    logger.debug("%s: %g of %g", label, done, total, extra={"bar": (label, done, total)})
