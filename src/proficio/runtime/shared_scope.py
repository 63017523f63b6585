"""A process-wide setting that threads may enter and leave in any order."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack


class SharedScope:
    """Enters `create_context()` for the first thread that enters, and exits it for the last."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._create_context = create_context
        self._lock = threading.Lock()
        self._stack = ExitStack()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._stack.enter_context(self._create_context())
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._stack.close()
