"""An LRU cache for results that take seconds to compute and that threads share."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import _CacheInfo, lru_cache, update_wrapper
from typing import Any


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    results: list[Any] = field(default_factory=list)


class SharedCache[**Arguments, Result]:
    """Like `lru_cache`, but a second caller waits for a running call instead of repeating it.

    A call that is running during `cache_clear` does not store its result.
    """

    def __init__(self, function: Callable[Arguments, Result], max_entries: int) -> None:
        self._function, self._lock = function, threading.Lock()
        self._get_entry = lru_cache(max_entries)(self._create_entry)
        update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with self._lock:
            entry = self._get_entry((arguments, *keywords.items()))
        with entry.lock:
            if not entry.results:
                entry.results.append(self._function(*arguments, **keywords))
            return entry.results[0]

    def cache_clear(self) -> None:
        self._get_entry.cache_clear()

    def cache_info(self) -> _CacheInfo:
        return self._get_entry.cache_info()

    @staticmethod
    def _create_entry(_key: Hashable) -> _Entry:
        return _Entry()


def shared_cache[**Arguments, Result](
    max_entries: int,
) -> Callable[[Callable[Arguments, Result]], SharedCache[Arguments, Result]]:
    """Decorate a function with hashable arguments. Never mutate its shared result."""
    return lambda function: SharedCache(function, max_entries)
