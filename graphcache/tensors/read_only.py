"""State that a call only reads, as an argument or a result."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ReadOnly(Generic[T]):
    """Hands any object that `copy` could copy to a cache, such as a fitted preprocessor.

    Its tensors become inputs and all else becomes part of the key, so one graph serves every
    state of the same layout. It is taken apart once: after that, the tensors' values may
    change, and nothing else may.
    """

    def __init__(self, value: T) -> None:
        self._value = value
        self._make: Callable[[], T] | None = None
        self._was_read = False
        self.parts: Any = None
        """Kept here by the cache that took it apart."""

    @classmethod
    def deferred(cls, make: Callable[[], T], parts: Any) -> "ReadOnly[T]":
        """A state that one replay hands to the next need never be put together."""
        state: ReadOnly[Any] = ReadOnly(None)
        state._make, state.parts = make, parts
        return state

    @property
    def value(self) -> T:
        self.build()
        self._was_read = True
        return self._value

    @property
    def is_keyed(self) -> bool:
        """Whether a cache has taken it apart, as it has any state that it recorded or replayed."""
        return self.parts is not None

    def build(self) -> None:
        """Puts a replay's state together now, and not when its value is first read."""
        if self._make is not None:
            self._value, self._make = self._make(), None

    def keep_parts(self, parts: Any) -> None:
        self.parts, self._was_read = parts, False

    def forget_parts(self) -> None:
        """For a state that its readers may have changed after all."""
        if self._was_read:
            self.parts = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadOnly, (self.value,)
