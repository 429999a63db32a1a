"""The engine of TabArena's methods."""

from typing import Any

from autogluon.core.models import AbstractModel

from harness.config.models import spec_for
from harness.errors import InputError
from harness.models.autogluon_engine import AutoGluonEngine
from harness.spec import resolve
from harness.upstream import registry


class TabArenaEngine(AutoGluonEngine):
    def load(self) -> tuple[Any, dict[str, Any]]:
        method = str(self.settings.method)
        if not spec_for(self.settings).modules:
            info = registry.look_up(method)
            self.requirements = info.pip_extra
            self.on_gpu &= info.method_metadata.compute == "gpu"
            return info.search_space, self.settings.params
        model = resolve("model.method", method)
        if not (isinstance(model, type) and issubclass(model, AbstractModel)):
            raise InputError(
                f"model.method={method} is no AutoGluon model class. For an estimator with "
                "scikit-learn's interface, give model=sklearn."
            )
        self.on_gpu &= bool(model(path="", name="probe")._get_default_resources()[1])
        return model, self.settings.params
