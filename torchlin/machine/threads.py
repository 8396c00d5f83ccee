"""A prediction's products are small and many. If a core is busy, BLAS's threads would mostly wait for each other."""

import importlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def _blas() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # SciPy has a BLAS of its own, and a controller sees only what is loaded.
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The limit is the whole process's. So the first prediction to start sets it, and the last to end lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._lift = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._lift.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._lift.close()


in_one_thread = _Limit().held
