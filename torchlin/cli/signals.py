"""SIGTERM as an interruption, like Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(KeyboardInterrupt):
    pass


@contextmanager
def interruptible(before: Callable[[], None] = lambda: None) -> Iterator[None]:
    """The first signal calls `before` and raises, and a repeat is ignored while the results so far are written.

    A launcher's own handler stays: submitit ignores SIGTERM in order to requeue the job.
    """
    defaults: dict[int, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}
    ours = [number for number, default in defaults.items() if signal.getsignal(number) == default]
    if threading.current_thread() is not threading.main_thread():
        ours = []

    def interrupt(number: int, frame: Any) -> None:
        for each in ours:
            signal.signal(each, signal.SIG_IGN)
        before()
        raise Terminated if number == signal.SIGTERM else KeyboardInterrupt

    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, defaults[number])
