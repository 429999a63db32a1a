"""Tells a handle of each fit of an estimator, and of its clones."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

_MARK = "_refits"


class Refits:
    """It gives the estimator a subclass of its own. An attribute would be saved with the fit, and
    scikit-learn's `clone` would drop it."""

    def __init__(self, estimator: Any, after_fit: Callable[[Any], object]) -> None:
        self._after_fit: Callable[[Any], object] | None = after_fit
        base: Any = type(estimator)
        self._base = base
        self._seen = weakref.WeakValueDictionary({id(estimator): estimator})

        @functools.wraps(base.fit)
        def fit(each: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = base.fit(each, *args, **kwargs)
            if self._after_fit is not None:
                self._seen[id(each)] = each
                self._after_fit(each)
            return result

        def reduce_to_base(each: Any, protocol: int) -> tuple[Any, ...]:
            make, arguments, *rest = base.__reduce_ex__(each, max(protocol, 2))
            if arguments == (type(each),):
                return object.__new__, (base,), *rest
            return base if make is type(each) else make, arguments, *rest

        names = {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
        own = {"fit": fit, "__reduce_ex__": reduce_to_base, "__slots__": (), _MARK: self}
        metaclass: Any = type(base)
        self._kind = metaclass(base.__name__, (base,), names | own)
        object.__setattr__(estimator, "__class__", self._kind)

    def remove(self) -> None:
        self._after_fit = None
        for each in list(self._seen.values()):
            if type(each) is self._kind:
                object.__setattr__(each, "__class__", self._base)


def is_followed(estimator: Any) -> bool:
    refits = getattr(type(estimator), _MARK, None)
    return refits is not None and refits._after_fit is not None
