"""Values that are computed from one study, and kept for as long as it exists."""

from collections.abc import Callable, Hashable
from threading import RLock
from typing import Any, cast

MAX_ENTRIES = 24


class StudyCache:
    """A least-recently-used cache. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, Any] = {}
        self._lock = RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return StudyCache, ()

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value for `key`, and call `compute` only if there is none."""
        with self._lock:
            value = self._entries.pop(key) if key in self._entries else compute()
            self._entries[key] = value
            if len(self._entries) > MAX_ENTRIES:
                del self._entries[next(iter(self._entries))]
            return cast(T, value)
