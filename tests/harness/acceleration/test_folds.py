"""Announced folds: recorded at once where they are alike, and in stages where levels differ."""

import copy
import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
import sdm
import torch

from graphcache import Payback, State
from graphcache.policy import Decision
from harness import accelerate
from harness.acceleration.replay.folds import Folds, Likeness
from harness.acceleration.upstream import recipe as sdm_recipe
from harness.acceleration.upstream.misfit import Misfit
from harness.acceleration.upstream.model import fit_recipe, predict_fitted
from harness.models.sdm.engine import SdmEngine
from harness.profiling.labels import STAGE
from harness.profiling.recorder import Recorder
from tests.graphcache.support import Always, assert_same_bits, backend_for
from tests.harness.acceleration.test_accelerate import MODELS, OPTIONS, assert_same_table, pair

pytestmark = pytest.mark.usefixtures("thin_networks")


def fold(seed, device, levels, rows=64, rare=True, gaps=1):
    """Its names, its levels and their order all differ with the seed."""
    random = np.random.default_rng(seed)
    towns = np.resize([f"t{seed}{i}" for i in random.permutation(levels)], rows + 8).astype(object)
    if rare:
        towns[[0, rows]] = "rare", "unseen"
    towns[[*range(1, gaps + 1), rows + 1]] = None
    names = [f"{name}{seed}" for name in ("size", "town", "grade")]
    columns = random.normal(size=rows + 8), towns, random.permutation(rows + 8) % 3
    frame = pd.DataFrame(dict(zip(names, columns, strict=True)))
    stypes = dict(zip(names, ("numerical", "categorical", "categorical"), strict=True))
    context, query = (
        sdm.TableTensor.from_pandas(part, stypes, device=device)
        for part in (frame[:rows], frame[rows:])
    )
    return context, torch.tensor(random.normal(size=(rows, 1)), device=device).float(), query


def in_halves(model, handle, context, target, query, generator):
    options = {"estimator_batch_size": 4, "generator": generator}
    if handle is None:
        return predict_fitted(
            model, fit_recipe(model, context, target, 4, generator), query, **options
        )
    return handle.predict_fitted(handle.fit_recipe(context, target, 4, generator), query, **options)


def at_once(model, handle, context, target, query, generator):
    return model(context, target, query, generator=generator, **OPTIONS)


def check(way, model, twin, handle, tables):
    device = tables[0].device.type
    generators = [torch.Generator(device).manual_seed(0) for _ in range(2)]
    with torch.inference_mode(), torch.autocast(device, torch.float16, enabled=device == "cuda"):
        found = way(model, handle, *tables, generators[0])
        assert_same_table(found, way(twin, None, *tables, generators[1]))
    assert_same_bits(*(generator.get_state() for generator in generators))


@pytest.mark.parametrize("levels", [3, 52])  # Above 50, Kumo adds a column of counts.
@pytest.mark.parametrize(("way", "part"), [(in_halves, "predict"), (at_once, "call")])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_folds_with_other_levels_share_one_graph(device, name, way, part, levels):
    model, twin, handle = pair(name, "regression", device)
    handle.expect(4)
    for seed in range(4):
        check(way, model, twin, handle, fold(seed, device, levels + seed))
    (stats,) = handle.stats()[part]
    assert stats.replays >= 1
    assert stats.guard_failures == 0


def test_levels_that_are_encoded_ahead_fall_in_a_stage_of_the_profile(tmp_path):
    model, _, handle = pair("KumoTabular", "regression", "cpu")
    tables = fold(0, "cpu", 3)

    class Engine(SdmEngine):
        def __init__(self):
            self._models = {"regression": model}

        def labels(self):
            return dataclasses.replace(super().labels(), phases=[(self, "run_split", "split")])

        def run_split(self, position):
            with torch.inference_mode():
                return {}, in_halves(model, handle, *tables, torch.Generator().manual_seed(0))

    handle.expect(4)
    with Recorder(Engine()) as recorder:
        recorder.record(0, trace := tmp_path / "trace.json")
    events = json.loads(trace.read_text())["traceEvents"]
    stages = [each for each in events if each["name"].startswith(STAGE)]
    steps = [each for each in events if each["name"] in ("aten::sort", "aten::searchsorted")]
    assert steps
    for step in steps:
        assert any(0 <= step["ts"] - stage["ts"] <= stage["dur"] for stage in stages)


class Patient(Always):
    """Captures only what is announced to repeat."""

    def consider(self, layout, ledger, outlook):
        if layout.calls:
            return Decision(State.WATCHING, "test")
        return Payback().consider(layout, ledger, outlook)


@pytest.mark.parametrize("rare", [False, True])
def test_only_folds_without_rare_levels_are_recorded_on_their_first_call(device, rare):
    _, twin, _ = pair("KumoTabular", "regression", device)
    model = copy.deepcopy(twin)
    handle = accelerate(model, policy=Patient(), backend=backend_for(device))
    x = torch.arange(40, device=device)[:, None] % 4
    x[0] += 9 * rare
    context = sdm.TableTensor(
        numerical=torch.randn(40, 2, device=device),
        categorical=sdm.CategoricalTensor.from_tensor(x),
    )
    handle.expect(30)
    for _ in range(2):
        check(in_halves, model, twin, handle, (context, torch.randn(40, 1, device=device), context))
    replays = {part: sum(s.replays for s in found) for part, found in handle.stats().items()}
    assert (replays["recipe fit"], replays.get("predict", 0)) == (not rare, not rare)
    handle.clear()
    assert handle.stats() == {}


def test_what_the_folds_so_far_say():
    def said(*tables):
        folds = Folds()
        folds.announce("a group")
        return [folds.see(table[0]).name for table in tables]

    common, other, rare = (
        fold(0, "cpu", 3, rare=False, gaps=4),
        fold(0, "cpu", 4, rare=False, gaps=4),
        fold(0, "cpu", 3, gaps=4),
    )
    assert said(fold(0, "cpu", 3, rare=False, gaps=0)) == ["SAME"]
    assert said(fold(0, "cpu", 3, rare=False, gaps=1)) == ["OTHER_LEVELS"]
    assert said(common, common, other, common) == ["SAME", "UNKNOWN", *["OTHER_LEVELS"] * 2]
    assert said(rare, rare) == ["OTHER_LEVELS", "UNKNOWN"]  # As for one table, asked again.
    assert Folds().see(rare[0]) is Likeness.UNKNOWN


def test_a_query_with_other_columns_is_refused_as_the_model_refuses_it():
    model, twin, handle = pair("KumoTabular", "regression", "cpu")
    handle.expect(4)
    for each in (model, twin):
        with pytest.raises(ValueError, match="same schema"):
            each(*fold(0, "cpu", 3)[:2], fold(1, "cpu", 3)[2])


def test_an_unknown_step_among_the_encoders_keeps_the_recipe_whole():
    recipe = pair("KumoTabular", "regression", "cpu")[1].default_recipe()
    assert len(sdm_recipe.level_encoder(recipe)) == 3
    next(iter(recipe.features)).processors["categorical"].prepend(
        sdm.processing.ShuffleCategories()
    )
    with pytest.raises(Misfit, match="other steps for categories"):
        sdm_recipe.level_encoder(recipe)
