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
        if self._make is not None:
            self._value, self._make = self._make(), None
        return self._value

    @property
    def is_keyed(self) -> bool:
        """Whether a cache has taken it apart, as it has any state that it recorded or replayed."""
        return self.parts is not None

    def forget_parts(self) -> None:
        """For a state that may have been changed after all."""
        if self._make is None:
            self.parts = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadOnly, (self.value,)
