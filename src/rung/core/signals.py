"""SIGTERM, which schedulers and containers send, handled as Ctrl-C is."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def sigterm_as_interrupt(exit_status: int | None = None) -> Iterator[None]:
    """Pass SIGTERM to whatever handles Ctrl-C, unless the program has a handler of its own.

    Only the first counts: ``timeout`` and ``torchrun`` send it twice, and a second Ctrl-C would
    quit before anything is stored. After a SIGTERM, the block's end exits with ``exit_status``.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    received = False

    def forward(number: int, frame: FrameType | None) -> None:
        nonlocal received
        if not received:
            received = True
            handler = signal.getsignal(signal.SIGINT)  # A shell's background job ignores SIGINT.
            (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    signal.signal(signal.SIGTERM, forward)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if received and exit_status is not None:
        raise SystemExit(exit_status)
