"""Run with an edited copy of structured-data-models first on the path. Prints what was kept."""

import contextlib
import copy
import json
import sys
import warnings

import torch

from graphcache import State
from harness import accelerate
from harness.acceleration.base import FUSED
from tests.graphcache.support import Always, assert_same_bits, backend_for
from tests.harness.acceleration.as_on_a_gpu import recognising_on
from tests.harness.acceleration.small_networks import modules, predict, wide
from tests.harness.acceleration.test_accelerate import assert_same_table, seeded, tables

SMALL, LARGE = 12, 45


def network(model, twin, handle):
    """The modules that ran fused in every call, on a small table and on a larger one."""
    fused, outputs = [], []
    for rows in (SMALL, LARGE, SMALL):
        handle.clear()
        outputs.append(predict(model, rows))
        assert_same_bits(outputs[-1], predict(twin, rows))
        stats = modules(handle.stats().get(FUSED, []))
        declined = {each.layout for each in stats if each.state is State.DECLINED}
        fused.append(len({each.layout for each in stats} - declined))
    assert fused[0] == fused[2]
    return {"fused": fused[:2], "predictions": [x.float().abs().sum().item() for x in outputs[:2]]}


def calls(model, twin, handle, device):
    """The parts that replayed."""
    halved = torch.autocast(device, torch.float16) if device == "cuda" else contextlib.nullcontext()
    for seed in range(3):
        context, (query, _) = tables(seed, "regression", device), tables(9, "regression", device, 8)
        numbers = context[0].numerical
        with halved:
            assert_same_table(*(m(*context, query, **seeded(device)) for m in (model, twin)))
            for each in (model, twin):
                each.fit(numbers, context[1], **seeded(device))
            assert_same_table(model.predict(numbers), twin.predict(numbers))
    stats = handle.stats().items()
    return {"replayed": [part for part, found in stats if any(each.replays for each in found)]}


def main(device, whole):
    model = wide(device)
    twin = copy.deepcopy(model)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        handle = accelerate(model, policy=Always(), backend=backend_for(device))
        with recognising_on(device):
            found = network(model, twin, handle)
        if whole == "True":
            found |= calls(model, twin, handle, device)
    said = [str(each.message) for each in warned if "accelerate" in str(each.message)]
    print(json.dumps(found | {"warnings": said, "left_out": handle.left_out}))


if __name__ == "__main__":
    main(*sys.argv[1:])
