"""A seeded slice of what `make test-databases` runs."""

import random
from collections import Counter

import pytest
import torch

from graphcache.runtime.graph import Graph
from tests.graphcache.tracing.databases import FAULTS, check_entry, check_sample, entries


@pytest.fixture(autouse=True)
def global_flags_stay_free():
    yield
    vars(torch.backends.m)["__allow_nonbracketed_mutation_flag"] = True  # The import freezes them.


@pytest.mark.slow
def test_no_sample_is_answered_wrongly_and_most_are_replayed(device):
    known, outcomes, faults = entries(), Counter(), []
    for name in random.Random(0).sample(sorted(known), 120):
        for (outcome, detail), count in check_entry(name, known[name], device, limit=1).items():
            outcomes[outcome] += count
            faults += [(name, detail)] * (outcome in FAULTS)
    assert faults == []
    assert outcomes["replayed"] > 3 * outcomes["declined"] > 0


def test_that_check_sees_a_stale_replay(monkeypatch):
    monkeypatch.setattr(Graph, "_result", lambda *_: torch.zeros(3))
    first, second = (((torch.full((3,), value),), {}) for value in (0.0, 1.0))
    found = check_sample(lambda: torch.sin, first, second, "cpu", True, "as given", torch.no_grad)
    assert found == ("wrong", "")
