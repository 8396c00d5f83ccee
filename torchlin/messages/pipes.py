"""Standard output and standard error, which take any letter, and outlast a reader such as `head`."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Outlasting:
    """A stream that discards what is written once its reader has gone, so that no `print` can end the work."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _even_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second.
                raise
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def write(self, text: str) -> int:
        with self._even_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._even_if_closed():
            self._stream.flush()


def prepare_output() -> None:
    """For a process that is torchlin's own. Windows would write to a file in an encoding that lacks our letters."""
    for name in "stdout", "stderr":
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
            setattr(sys, name, _Outlasting(stream))
