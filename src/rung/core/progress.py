"""Progress messages and bars, sent to the logger ``rung``. The command line draws them."""

import logging

logger = logging.getLogger("rung")


def say(message: str) -> None:
    """Log a message of progress."""
    logger.info("%s", message)


def warn(message: str) -> None:
    """Log a warning. It is shown in Python too, where no result can carry it."""
    logger.warning("%s", message)


def advance(label: str, done: float, total: float) -> None:
    """Move the bar called ``label``. It closes when ``done`` reaches ``total``."""
    logger.debug("%s: %g of %g", label, done, total, extra={"bar": (label, done, total)})
