"""What takes the place of one method of one module."""

from typing import Any

from torch.nn import Module

from graphcache import unwatched


@unwatched
class StandIn:
    def __init__(self, name: str, module: Module, method: str) -> None:
        self.name, self.module, self.method = name, module, method

    def own(self, *args: Any, **kwargs: Any) -> Any:
        """The method that it stands in for."""
        return getattr(type(self.module), self.method)(self.module, *args, **kwargs)


def remove_from(root: Module) -> None:
    for module in root.modules():
        for name in [name for name, value in vars(module).items() if isinstance(value, StandIn)]:
            del vars(module)[name]
