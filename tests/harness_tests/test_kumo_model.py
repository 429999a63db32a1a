from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from harness.config import Model
from harness.dataset import TARGET
from harness.engines import kumo_model
from harness.engines.kumo_model import KumoModel, Loaded
from harness.upstream.outer_protocol import Experiment, Task


@pytest.mark.parametrize(("columns", "expected"), [(8, []), (257, ["collect"])])
def test_a_wide_fits_garbage_is_collected_before_the_prediction(columns, expected, monkeypatch):
    events = []

    def predict(task, context, target, query, **options):
        events.append("predict")
        return torch.zeros(query.size(0)), ()

    settings, graphs = Model(estimator_batch_size=8), SimpleNamespace(predict=predict)
    loaded = Loaded(settings, torch.device("cpu"), {"regression": None}, graphs)
    monkeypatch.setattr(KumoModel, "loaded", loaded, raising=False)
    monkeypatch.setattr(kumo_model, "gc", SimpleNamespace(collect=lambda: events.append("collect")))
    names = [*(f"x{i}" for i in range(columns)), TARGET]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, len(names))), columns=names)
    task = Task(table, "regression", [(np.arange(8), np.arange(8, 12))])
    Experiment(KumoModel, {}, 1, 0).run(task, 0)
    assert events == [*expected, "predict"]
