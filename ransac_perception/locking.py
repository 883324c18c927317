"""Mutual exclusion for the stateful public classes, whose kernels release the GIL."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])


class InstanceLock:
    """A reentrant lock that is copied and pickled as a new, released one."""

    def __init__(self) -> None:
        self.mutex = threading.RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return InstanceLock, ()


def synchronized(method: Method) -> Method:
    """Run `method` while holding `self._lock`, an `InstanceLock`."""

    @functools.wraps(method)
    def call_with_lock(self: Any, *arguments: Any, **keywords: Any) -> Any:
        with self._lock.mutex:
            return method(self, *arguments, **keywords)

    return cast(Method, call_with_lock)
